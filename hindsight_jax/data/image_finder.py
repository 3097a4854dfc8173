"""Finds the images that an annotation file names."""

import functools
import itertools
import re

from hindsight_jax.data import listing, paths
from hindsight_jax.errors import UserError

_SPLIT = re.compile(r"(?i)(?<![a-z])(?:train|val|eval|dev|test)[a-z]*\d*")


class ImageFinder:
    """Looks beside the file and one folder up, or under `images` if that is given."""

    def __init__(self, path: str, images: str, *subfolders: str) -> None:
        """`subfolders` may hold the images, as may the split in the file's name: `val2017`."""
        here = paths.parent(path)
        own = [*subfolders, *_SPLIT.findall(paths.stem(path))]
        if images:
            folders = [paths.join(images, name) for name in (*own, "")]
        else:
            # Splits may number their images alike, so a split's own folder comes first.
            bases = here, paths.parent(here)
            names = [prefix + name for name in own for prefix in ("", "images/")]
            folders = [paths.join(base, name) for base in bases for name in names]
            folders += [paths.join(b, name) for b in bases for name in ("", "images", "data")]
        self._folders = [
            folder for folder in dict.fromkeys(folders) if paths.is_folder(folder or ".")
        ]
        if images and not self._folders:
            raise UserError(f"There is no folder of images {images!r}.")
        self._sizes_in = functools.cache(listing.size_finder)

    def find(self, where: str, *names: str) -> tuple[str, int]:
        """The path and the size in bytes of the file that has one of the names."""
        spellings = [each for name in names for each in listing.spellings(paths.portable(name))]
        for folder, name in itertools.product(self._folders, spellings):
            if (size := self._sizes_in(folder)(name)) >= 0:
                return paths.join(folder, name), size
        searched = ", ".join(folder or "." for folder in self._folders)
        raise UserError(
            f"{where}: there is no image {names[0]!r} in {searched}. If the images lie elsewhere, "
            "give their folder as data.images in training, or as --images."
        )
