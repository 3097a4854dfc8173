"""The one reader of images, for training, evaluation and prediction."""

import abc
import contextlib
import functools
import io
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from hindsight_jax.data import colour, paths
from hindsight_jax.data.resizing import WHOLE, Region, to_square
from hindsight_jax.errors import UserError

MAX_PIXELS = 300_000_000
# Pillow's own limit is below a 200-megapixel phone photo, and can only be set for the process.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Named one by one, since Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ORIENTATION_CARRIERS = frozenset({"exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif"})


class Drawing(abc.ABC):
    """A square picture that is made on demand."""

    @abc.abstractmethod
    def draw(self, side: int) -> Image.Image:
        """The picture in RGB. `side` is the size that the caller needs; another is allowed."""


ImageLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Drawing


class BrokenImageError(UserError):
    """An image that can't be read."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"Can't read {self.name}: {self.reason}."


class Frame(NamedTuple):
    """An upright original's size, and the EXIF orientation that made it so."""

    width: int
    height: int
    turn: int = 1


class View(NamedTuple):
    """A square that shows a region of an upright original."""

    pixels: np.ndarray
    height: int
    width: int
    region: Region
    turn: int = 1

    @property
    def image(self) -> Image.Image:
        return Image.fromarray(self.pixels)

    @property
    def aspect(self) -> float:
        left, top, right, bottom = self.region
        return abs(right - left) * self.width / ((bottom - top) * self.height)


def read_image(image: ImageLike) -> np.ndarray:
    """The image as uint8 (height, width, 3): upright, in sRGB, transparency on white."""
    with _opened(image) as opened:
        opened.load()
        return np.array(_upright_srgb(opened))


def prepare_image(image: ImageLike, size: int) -> dict[str, np.ndarray]:
    """The whole image squashed to a square, with what maps the square back to the original.

    Returns "image" uint8 (size, size, 3); "aspect", the width over the height of what is shown;
    "size", the upright original's height and width; and "region", the left, top, right and
    bottom of what is shown, as fractions of the original.
    """
    view = view_image(image, size)
    return {
        "image": view.pixels.copy(),
        "aspect": np.array(view.aspect, np.float32),
        "size": np.array([view.height, view.width], np.int32),
        "region": np.array(view.region, np.float32),
    }


def view_image(
    image: ImageLike, size: int, choose_region: Callable[[float], Region] = lambda aspect: WHOLE
) -> View:
    """Decodes the region that `choose_region` picks, given the upright width over height."""
    if isinstance(image, Drawing):
        left, top, right, bottom = choose_region(1.0)
        image = image.draw(math.ceil(size / min(abs(right - left), bottom - top)))
    with _opened(image) as opened:
        # A caller's own Pillow image must stay as it is.
        reducible = opened.format in ("JPEG", "MPO") and opened is not image
        if not reducible:
            opened.load()
        turn = _orientation(opened)
        sideways = turn >= 5
        width, height = opened.size[::-1] if sideways else opened.size
        region = left, top, right, bottom = choose_region(width / height)
        if reducible:
            needed = math.ceil(size / abs(right - left)), math.ceil(size / (bottom - top))
            opened.draft(None, needed[::-1] if sideways else needed)
        upright = _upright_srgb(opened)
        upright.load()
    return View(to_square(upright, region, size), height, width, region, turn)


def longest_side(image: ImageLike) -> int:
    """The larger of width and height, from the header alone."""
    with _opened(image) as opened:
        return max(opened.size)


def _orientation(image: Image.Image) -> int:
    """The EXIF turn still to be made. Pillow turns TIFF as it loads, and pillow-heif HEIC."""
    if _ORIENTATION_CARRIERS.isdisjoint(image.info):
        return 1
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, OSError):  # Damaged metadata leaves the pixels good.
        return 1
    return orientation if orientation in _TURNS else 1


def _upright_srgb(image: Image.Image) -> Image.Image:
    turn = _TURNS.get(_orientation(image))
    image = colour.to_srgb(image)
    return image if turn is None else image.transpose(turn)


@contextlib.contextmanager
def _opened(image: Any) -> Iterator[Image.Image]:
    """Opens an image lazily, and names it in whatever goes wrong while it is decoded."""
    try:
        if isinstance(image, str | os.PathLike):
            with paths.open_binary(os.fspath(image)) as file:
                yield _open_file(file)
        elif isinstance(image, bytes):
            yield _open_file(io.BytesIO(image))
        elif isinstance(image, Image.Image):
            yield _within_limit(image)
        elif isinstance(image, Drawing):
            yield image.draw(256)
        elif hasattr(image, "__array__"):
            yield colour.image_from_array(np.asarray(image))
        else:
            raise ValueError("an image is a path, bytes, a Pillow image or an array")
    except (MemoryError, ImportError):
        raise
    except Image.DecompressionBombError:
        raise BrokenImageError(_name(image), f"it has over {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Decoders raise nearly every type on damaged data.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise BrokenImageError(_name(image), reason.strip().rstrip(".")) from error


def _name(image: object) -> str:
    if isinstance(image, str | os.PathLike):
        return os.fspath(image)
    return getattr(image, "filename", "") or f"the given {type(image).__name__}"


def _within_limit(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _open_file(file: BinaryIO) -> Image.Image:
    try:
        return _within_limit(Image.open(file, formats=_FORMATS))
    except Image.UnidentifiedImageError:
        file.seek(0)
    start = file.read(64)
    file.seek(0)
    if start[4:8] == b"ftyp":
        _register_heif()
        with contextlib.suppress(Image.UnidentifiedImageError):
            return _within_limit(Image.open(file, formats=["HEIF"]))
    if start.startswith((b"II*\0", b"MM\0*")):
        return _open_float_tiff(file)
    if not start:
        raise ValueError("the file is empty")
    if start.lstrip().startswith(b"<"):
        raise ValueError("it holds HTML or XML, not an image")
    raise ValueError("it is damaged, or not an image in a format that we read")


@functools.cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def _open_float_tiff(file: BinaryIO) -> Image.Image:
    """Pillow has no mode for float colour, nor for half or double floats."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        if page.imagewidth * page.imagelength > MAX_PIXELS:
            raise Image.DecompressionBombError
        if page.photometric.name not in ("RGB", "MINISBLACK") or page.samplesperpixel > 4:  # type: ignore[attr-defined]
            raise ValueError("it is a TIFF that is neither gray nor RGB")
        pixels = page.asarray()
        image = colour.image_from_array(np.moveaxis(pixels, 0, 2) if page.axes == "SYX" else pixels)
        image.info["icc_profile"] = page.iccprofile
        turn = _TURNS.get(page.tags.valueof("Orientation", 1))
    return image if turn is None else image.transpose(turn)
