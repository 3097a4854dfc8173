"""The augmentation that runs on the device, inside the jitted step."""

import jax
import jax.numpy as jnp

from hindsight_jax.data.config import Augmentation

LUMA = (0.299, 0.587, 0.114)
_FILL = 0.5
_MOVES = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")
OPERATIONS = (
    *("identity", *_MOVES),
    *("brightness", "colour", "contrast", "sharpness", "autocontrast", "posterize", "solarize"),
)


def to_canvas(images: jax.Array, canvas: int) -> jax.Array:
    """uint8 (..., s, s, 3) to float32 (..., canvas, canvas, 3) in 0..1, enlarged bilinearly."""
    pixels = images.astype(jnp.float32) / 255
    side = images.shape[-2]
    if side == canvas:
        return pixels
    # A weight matrix would cost canvas * side a row; two taps cost 2 * canvas.
    if canvas % side:
        return jax.image.resize(pixels, (*images.shape[:-3], canvas, canvas, 3), "bilinear")
    for axis in (pixels.ndim - 2, pixels.ndim - 3):
        pixels = _enlarge(pixels, axis, canvas // side)
    return pixels


def _enlarge(pixels: jax.Array, axis: int, factor: int) -> jax.Array:
    before, after = (jnp.expand_dims(side, axis + 1) for side in _neighbours(pixels, axis))
    centre = jnp.expand_dims(pixels, axis + 1)
    offset = ((jnp.arange(factor) + 0.5) / factor - 0.5).reshape(
        -1, *[1] * (pixels.ndim - axis - 1)
    )
    blended = centre + jnp.abs(offset) * (jnp.where(offset < 0, before, after) - centre)
    return jax.lax.collapse(blended, axis, axis + 2)


def _neighbours(pixels: jax.Array, axis: int) -> tuple[jax.Array, jax.Array]:
    """The pixels before and after each along an axis, with the edges repeated."""
    padding = [(int(other == axis),) * 2 for other in range(pixels.ndim)]
    padded = jnp.pad(pixels, padding, mode="edge")
    return (
        jax.lax.slice_in_dim(padded, 0, -2, axis=axis),
        jax.lax.slice_in_dim(padded, 2, None, axis=axis),
    )


def distort(
    key: jax.Array, image: jax.Array, augment: Augmentation, moves: bool = True
) -> jax.Array:
    """A shift and RandAugment on one float32 (s, s, 3) image in 0..1.

    Without `moves`, RandAugment leaves the pixels in place, as boxes need.

    Under `vmap` a choice among operations would run them all for each draw. So the draws only set
    the strengths, mostly zero, of one pass through every operation in a fixed order.
    """
    if reach := round(augment.shift * len(image)):
        # Unlike a crop of a small image, this blurs nothing.
        top, left = jax.random.randint(jax.random.fold_in(key, 1), (2,), 0, 2 * reach + 1)
        padded = jnp.pad(image, [(reach, reach), (reach, reach), (0, 0)], mode="reflect")
        image = jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)
    if augment.randaugment_ops == 0:
        return image
    choice, sign = jax.random.uniform(key, (2, augment.randaugment_ops, 1))
    drawn = jnp.floor(choice * len(OPERATIONS)) == jnp.arange(len(OPERATIONS))
    magnitude = augment.randaugment_magnitude / 30
    signed = jnp.sum(drawn * jnp.where(sign < 0.5, -magnitude, magnitude), axis=0)
    strengths = dict(zip(OPERATIONS, signed, strict=True))
    for name in ("autocontrast", "posterize", "solarize"):  # These have no direction.
        strengths[name] = drawn[:, OPERATIONS.index(name)].any() * magnitude
    if not moves:
        strengths |= dict.fromkeys(_MOVES, jnp.zeros(()))
    return apply_operations(image, strengths)


def apply_operations(image: jax.Array, strengths: dict[str, jax.Array]) -> jax.Array:
    """Applies every operation at its strength: 0 is off, and 1 is RandAugment's strongest."""
    low, high = image.min(axis=(0, 1)), image.max(axis=(0, 1))
    stretch = (strengths["autocontrast"] > 0) & (high > low)
    image = jnp.where(stretch, (image - low) / jnp.where(stretch, high - low, 1), image)

    gray = jnp.sum(image * jnp.array(LUMA), axis=-1, keepdims=True)
    rows = image + sum(_neighbours(image, 0))
    smooth = (rows + sum(_neighbours(rows, 1)) + 4 * image) / 13
    away_from: dict[str, jax.Array | float] = {
        "brightness": 0,
        "colour": gray,
        "contrast": gray.mean(),
        "sharpness": smooth,
    }
    change = sum(0.9 * strengths[name] * (image - base) for name, base in away_from.items())
    image = jnp.clip(image + change, 0, 1)

    step = 2 ** jnp.round(4 * strengths["posterize"])
    image = jnp.where(step > 1, jnp.floor(jnp.round(image * 255) / step) * step / 255, image)
    image = jnp.where(image > 1 - strengths["solarize"], 1 - image, image)

    # Three shears make a rotation, and each moves whole rows or columns.
    angle = strengths["rotate"] * jnp.pi / 6
    lean = -jnp.tan(angle / 2)
    image = _shear(image, lean + 0.3 * strengths["shear_x"], 0.45 * strengths["translate_x"])
    slope = jnp.sin(angle) + 0.3 * strengths["shear_y"]
    image = _shear(image.swapaxes(0, 1), slope, 0.45 * strengths["translate_y"]).swapaxes(0, 1)
    return _shear(image, lean, 0.0)


def _shear(image: jax.Array, slope: jax.Array, shift: jax.Array | float) -> jax.Array:
    """Moves each row sideways by whole pixels. Slices of rows are quick where gathers are not."""
    side = image.shape[0]
    offsets = jnp.round(slope * (jnp.arange(side) - (side - 1) / 2) + shift * side)
    padded = jnp.pad(image, [(0, 0), (side, side), (0, 0)], constant_values=_FILL)
    starts = jnp.clip(side - offsets, 0, 2 * side).astype(jnp.int32)
    return jax.vmap(lambda row, start: jax.lax.dynamic_slice_in_dim(row, start, side))(
        padded, starts
    )


def mix(
    keys: jax.Array, images: jax.Array, targets: jax.Array, valid: jax.Array, augment: Augmentation
) -> tuple[jax.Array, jax.Array]:
    """Mixup or cutmix (either, if both are on) between examples 2i and 2i + 1, if both are valid.

    Pairs stay on one device as long as each device holds an even number of examples.
    """
    if not (augment.mixup or augment.cutmix):
        return images, targets
    taken = jax.vmap(lambda key: _partner_share(key, images.shape[1], augment))(keys)
    taken = jnp.where((valid & _partners(valid))[:, None, None], taken, 0)
    share = taken.mean(axis=(1, 2))[:, None]

    def blend(own: jax.Array, weight: jax.Array) -> jax.Array:
        return jnp.where(weight > 0, own + weight * (_partners(own) - own), own).astype(own.dtype)

    return blend(images, taken[..., None]), blend(targets, share)


def _partners(batch: jax.Array) -> jax.Array:
    """Swaps neighbours. The last of an odd batch gets zeros, so it has no valid partner."""
    if len(batch) % 2:
        return _partners(jnp.concatenate([batch, jnp.zeros_like(batch[:1])]))[:-1]
    return batch.reshape(-1, 2, *batch.shape[1:])[:, ::-1].reshape(batch.shape)


def _partner_share(key: jax.Array, side: int, augment: Augmentation) -> jax.Array:
    """How much of each pixel comes from the partner: (side, side)."""
    which, draw, x, y = jax.random.uniform(key, (4,))
    cuts = which < 0.5 if augment.mixup and augment.cutmix else jnp.array(augment.cutmix > 0)
    share = jnp.where(cuts, _beta(draw, augment.cutmix or 1), _beta(draw, augment.mixup or 1))
    centres = (jnp.arange(side) + 0.5) / side
    reach = jnp.sqrt(share) / 2
    box = (jnp.abs(centres - y) < reach)[:, None] & (jnp.abs(centres - x) < reach)
    return jnp.where(cuts, box, share)


def _beta(draw: jax.Array, alpha: float) -> jax.Array:
    """Beta(alpha, alpha) from a table of quantiles: JAX's sampler loops, and compiles slowly."""
    from scipy import special

    steps = 1024
    quantiles = special.betaincinv(alpha, alpha, [(i + 0.5) / steps for i in range(steps)])
    return jnp.asarray(quantiles, jnp.float32)[(draw * steps).astype(jnp.int32)]


def label_targets(labels: jax.Array, class_count: int, smoothing: float) -> jax.Array:
    """float32 (B, classes) from class numbers (B,), or from multi-hot labels (B, classes)."""
    if labels.ndim == 2:  # Each label is a yes or no of its own.
        return labels.astype(jnp.float32) * (1 - smoothing) + smoothing / 2
    return jax.nn.one_hot(labels, class_count) * (1 - smoothing) + smoothing / class_count
