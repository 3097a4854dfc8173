"""Which guess answers for which object, and what it costs to be wrong."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from hindsight_jax.data.augment import label_targets
from hindsight_jax.models import boxes as geometry
from hindsight_jax.models.detectors import Guesses, anchors_of, take
from hindsight_jax.models.encoder import Graph
from hindsight_jax.tasks.task import Batch, Term

_LEAST_VISIBLE = 0.3  # of an object that a crop has cut, for it to count
_MOST_REGRET = 0.75  # how much worse than an object's best anchor another of its anchors may fit
_ANCHORS_AN_OBJECT = 3  # about; it sets the weight of their presence
_NEVER = 1e6


class Truth(NamedTuple):
    """(B, M, ...): the objects as the canvas shows them."""

    boxes: jax.Array
    classes: jax.Array
    wanted: jax.Array
    excused: jax.Array  # crowds, and slivers that a crop has left

    @property
    def weight(self) -> jax.Array:
        """An image's, in the batch. One without objects still teaches what is not there."""
        return jnp.maximum(self.wanted.sum(1), 1)


def truth_in(batch: Batch) -> Truth:
    whole = geometry.in_view(jnp.clip(batch["boxes"], 0, 1), batch["region"][:, None])
    boxes = jnp.clip(whole, 0, 1)
    there = (batch["classes"] >= 0) & (geometry.area(boxes) > 0)
    shown = geometry.area(boxes) >= _LEAST_VISIBLE * geometry.area(whole)
    wanted = there & shown & ~batch["crowd"]
    boxes = jnp.where(there[..., None], boxes, jnp.array([0.0, 0.0, 1.0, 1.0]))
    return Truth(boxes, jnp.maximum(batch["classes"], 0), wanted, there & ~wanted)


def assign_anchors(graph: Graph, truth: Truth) -> tuple[jax.Array, jax.Array]:
    """Each anchor's object or -1, and whether it is that object's best anchor. Both are (B, N).

    An anchor fits by its size, which chooses the level, and by its distance from the centre.
    """
    anchors, valid = anchors_of(graph)
    finest = jnp.min(geometry.sides(anchors), (1, 2), where=valid[..., None], initial=1)
    objects, anchors = truth.boxes[:, :, None], anchors[:, None]
    reach = jnp.maximum(geometry.sides(objects), finest[:, None, None, None])
    offset = (geometry.centres(anchors) - geometry.centres(objects)) / reach
    octaves = jnp.abs(jnp.log2(geometry.area(anchors) / geometry.area(objects))) / 2
    misfit = jnp.where(valid[:, None], octaves + 2 * jnp.linalg.norm(offset, axis=-1), _NEVER)
    # By regret, an object that fits nowhere well still wins the anchor that it fits best.
    regret = misfit - misfit.min(2, keepdims=True)
    regret = jnp.where(truth.wanted[..., None], regret, _NEVER)
    owners = (regret + 1e-3 * misfit).argmin(1)
    regret = jnp.take_along_axis(regret, owners[:, None], axis=1)[:, 0]
    return jnp.where(regret <= _MOST_REGRET, owners, -1), regret < 1e-6


def match(guesses: Guesses, truth: Truth) -> jax.Array:
    """(B, M): each wanted object's own guess, at the least total cost; -1 for the others."""
    guesses = jax.lax.stop_gradient(guesses)
    count, objects = guesses.presence.shape[1], truth.classes.shape[1]
    scores = take(guesses.scores().swapaxes(1, 2), truth.classes)
    costs = _box_loss(guesses.boxes[:, None], truth.boxes[:, :, None]) - 2 * jnp.sqrt(scores)
    # The search would never end on a NaN. Each padded row gets a spare column, found at once.
    costs = jnp.where(truth.wanted[..., None], jnp.nan_to_num(costs, False, 50, 50, 50), 100)
    spare = jnp.where(jnp.eye(objects, dtype=bool) & ~truth.wanted[..., None], 0, 100)

    def solve(table: jax.Array) -> jax.Array:
        rows, columns = optax.assignment.hungarian_algorithm(table)
        return jnp.zeros(objects, int).at[rows].set(columns)

    columns = jax.vmap(solve)(jnp.concatenate([jnp.minimum(costs, 100), spare], axis=2))
    return jnp.where(truth.wanted & (columns < count), columns, -1)


def owners_of(matches: jax.Array, count: int) -> jax.Array:
    """From each object's guess to each of `count` guesses' object, or -1."""
    chosen = matches[:, :, None] == jnp.arange(count)
    return jnp.where(chosen.any(1), chosen.argmax(1), -1)


def guess_losses(
    guesses: Guesses, truth: Truth, owners: jax.Array, present: jax.Array, smoothing: float
) -> dict[str, jax.Array]:
    """(B,) sums. An object's guesses share its weight; the `present` ones should say so."""
    members = owners[:, None] == jnp.arange(truth.classes.shape[1])[:, None]
    shares = jnp.sum(members / jnp.maximum(members.sum(2, keepdims=True), 1), axis=1)
    boxes, classes = take(truth.boxes, owners), take(truth.classes, owners)
    count = guesses.classes.shape[-1]
    targets = label_targets(classes.ravel(), count, smoothing).reshape(guesses.classes.shape)

    fixed = jax.lax.stop_gradient(guesses.boxes)
    inside = geometry.share_inside(fixed[:, None], truth.boxes[:, :, None]) > 0.5
    judged = present | ~jnp.any(inside & truth.excused[..., None], axis=1)
    # Its overlap as the target makes a guess's score rank the well placed first.
    quality = jnp.where(present, geometry.iou(fixed, boxes), 0)
    presence = optax.sigmoid_binary_cross_entropy(guesses.presence, quality)
    return {
        "presence": jnp.sum(presence * judged, axis=1),
        "class": jnp.sum(shares * optax.softmax_cross_entropy(guesses.classes, targets), axis=1),
        "box": jnp.sum(shares * _box_loss(guesses.boxes, boxes), axis=1),
    }


def node_terms(
    guesses: Guesses, graph: Graph, truth: Truth, smoothing: float, one_each: bool = False
) -> dict[str, Term]:
    """With `one_each`, only an object's best anchor should claim it."""
    owners, best = assign_anchors(graph, truth)
    sums = guess_losses(guesses, truth, owners, best if one_each else owners >= 0, smoothing)
    sums["presence"] /= 1 if one_each else _ANCHORS_AN_OBJECT
    owned = jnp.any(owners[:, None] == jnp.arange(truth.classes.shape[1])[:, None], axis=2)
    crowded_out = jnp.sum(truth.wanted & ~owned, axis=1)
    return per_object(sums, truth) | per_object({"unassigned": crowded_out}, truth, scale=0)


def per_object(sums: dict[str, jax.Array], truth: Truth, scale: float = 1.0) -> dict[str, Term]:
    return {name: Term(total / truth.weight, truth.weight, scale) for name, total in sums.items()}


def _box_loss(boxes: jax.Array, wanted: jax.Array) -> jax.Array:
    """The same for a small object as for a large one."""
    errors = jnp.abs(boxes - wanted) / jnp.tile(geometry.sides(wanted) + 0.01, 2)
    return 2 * (1 - geometry.generalised_iou(boxes, wanted)) + jnp.log1p(errors).sum(-1)
