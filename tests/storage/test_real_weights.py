"""Against `transformers` itself: pytest -m real_weights. TORCH_PYTHON is a Python with it."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from sklearn.datasets import load_sample_image

import hindsight_jax as hs
from tests import public, reference

pytestmark = pytest.mark.real_weights

NAMES = "facebook/dinov2-small", "google/vit-base-patch16-224"
_THEIRS = """
import sys, numpy as np, torch, transformers as t

for name, file in zip(sys.argv[1::2], sys.argv[2::2]):
    image, config = np.load(file)["image"], t.AutoConfig.from_pretrained(name)
    classifies = config.num_labels > 2
    model = (t.AutoModelForImageClassification if classifies else t.AutoModel).from_pretrained(name)
    processor = t.ViTImageProcessor.from_pretrained(name)
    pixels = processor(image, do_resize=False, do_center_crop=False, return_tensors="pt")
    if model.num_parameters() < 10**6:
        model.save_pretrained(name)
    # In float32, its own rounding reaches 1e-4 on DINOv2.
    model, pixels = model.double(), {"pixel_values": pixels["pixel_values"].double()}
    with torch.no_grad():
        states = model.base_model(**pixels).last_hidden_state[0]
        logits = model(**pixels).logits[0] if classifies else []
    np.savez(file, image=image, states=states, logits=logits)
"""


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """The real models, and each small one after `transformers` has read and saved it."""
    folder, photo = tmp_path_factory.mktemp("real"), load_sample_image("flower.jpg")
    names = {name: name for name in NAMES}
    for family in public.CONFIGS:
        public.write_checkpoint(folder / family, family, () if family == "swiglu" else "abc")
        names[family] = str(folder / family)
    arguments = []
    for index, (case, name) in enumerate(names.items()):
        side = 224 if case in NAMES else 16
        np.savez(folder / f"{index}.npz", image=photo[100 : 100 + side, 200 : 200 + side])
        arguments += name, folder / f"{index}.npz"
    python = os.environ.get("TORCH_PYTHON", sys.executable)
    subprocess.run([python, "-c", _THEIRS, *arguments], check=True)
    return {case: (names[case], np.load(folder / f"{i}.npz")) for i, case in enumerate(names)}


@pytest.mark.parametrize("case", [*NAMES, *public.CONFIGS])
def test_we_equal_transformers(cases, case):
    name, theirs = cases[case]
    graph = hs.load(name, devices=jax.devices()[:1]).graph(theirs["image"])
    ours = np.vstack([graph.embedding[: graph.nodes.shape[1]], graph.nodes])
    print(f"{case}: the largest difference is {np.abs(ours - theirs['states']).max():.2g}")
    np.testing.assert_allclose(ours, theirs["states"], atol=1e-4, rtol=0)
    if len(theirs["logits"]):
        expected = reference.softmax(theirs["logits"])
        np.testing.assert_allclose(graph.probabilities, expected, atol=1e-5)
