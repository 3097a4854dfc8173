"""Pictures of coloured blocks, with their boxes, graphs, captions and questions in each format."""

import json

import numpy as np
from PIL import Image

from tests.support import COLOURS

IDS = {"red": 3, "green": 17, "blue": 90}
WORDS = {"red": "красный", "green": "緑", "blue": "नीला"}


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, ensure_ascii=False))
    return path


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def paint(path, size, blocks):
    """`blocks` maps a colour to its left, top, width and height."""
    image = Image.new("RGB", size, (128, 128, 128))
    for name, (x, y, width, height) in blocks.items():
        image.paste(COLOURS[name], (x, y, x + width, y + height))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def write_blocks(folder, count=11):
    """Each picture has a block in its left half, and all but every third one in its right."""
    random, pictures = np.random.default_rng(0), []
    for number in range(count):
        width, height = map(int, random.integers(40, 90, 2))
        names = [list(COLOURS)[n] for n in random.permutation(3)[: 2 if number % 3 else 1]]
        blocks = {
            name: [
                half * width // 2 + 2,
                int(random.integers(height // 2)),
                width // 2 - 4,
                height // 2,
            ]
            for half, name in enumerate(names)
        }
        paint(folder / "images" / f"{number}.png", (width, height), blocks)
        image = {"id": number, "file_name": f"{number}.png", "width": width, "height": height}
        pictures.append((image, blocks))

    boxes = [
        {"image_id": image["id"], "category_id": IDS[name], "bbox": box}
        for image, blocks in pictures
        for name, box in blocks.items()
    ]
    categories = [{"id": number, "name": name} for name, number in IDS.items()]
    images = [image for image, _ in pictures]
    write_json(
        folder / "instances.json",
        {"images": images, "annotations": boxes, "categories": categories},
    )
    graphs = [
        {
            "image_id": image["id"],
            "objects": [
                {"object_id": n, "names": [name], **dict(zip("xywh", box, strict=True))}
                for n, (name, box) in enumerate(blocks.items())
            ],
            "relationships": [
                {"subject_id": n, "predicate": side, "object_id": 1 - n}
                for n, side in enumerate(["left of", "right of"] * (len(blocks) - 1))
            ],
        }
        for image, blocks in pictures
    ]
    write_json(folder / "scene_graphs.json", graphs)
    captions = [f"{i['file_name']},{' '.join(map(WORDS.get, blocks))}" for i, blocks in pictures]
    write_lines(folder / "captions.csv", ["image,caption", *captions])
    questions = [
        {"image": image["file_name"], "question": question, "answer": answer}
        for image, blocks in pictures
        for question, answer in [
            ("how many", len(blocks)),
            ("что слева", WORDS[next(iter(blocks))]),
        ]
    ]
    write_lines(folder / "questions.jsonl", map(json.dumps, questions))
    return folder
