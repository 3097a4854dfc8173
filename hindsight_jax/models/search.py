"""Beam search under jit. With one beam it is greedy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

# From each beam's last token, its place and a cache to the next token's log-probabilities and the
# new cache. All have a row for each beam of each image.
Step = Callable[[jax.Array, jax.Array, Any], tuple[jax.Array, Any]]


class Beams(NamedTuple):
    """The best first, by log-probability per token. A finished one precedes all that are not."""

    tokens: jax.Array  # (B, beams, length), with -1 after the end token
    log_probability: jax.Array  # (B, beams)
    finished: jax.Array  # (B, beams): false where the length ran out


def beam_search(step: Step, cache: Any, images: int, beams: int, length: int, end: int) -> Beams:
    """A finished beam keeps its score and its place, so other images' lengths change nothing."""

    def choose(values: jax.Array, parents: jax.Array) -> jax.Array:
        return jax.vmap(lambda own, rows: own[rows])(values, parents)

    def going(state: tuple[jax.Array, Beams, jax.Array, Any]) -> jax.Array:
        return (state[0] < length) & ~state[1].finished.all()

    def extend(state: tuple[jax.Array, Beams, jax.Array, Any]) -> Any:
        place, (tokens, total, finished), last, cache = state
        log_p, cache = step(last.reshape(-1), place, cache)
        only_end = jnp.where(jnp.arange(log_p.shape[-1]) == end, 0, -jnp.inf)
        log_p = jnp.where(finished[..., None], only_end, log_p.reshape(images, beams, -1))
        total, best = jax.lax.top_k((total[..., None] + log_p).reshape(images, -1), beams)
        parents, last = jnp.divmod(best, log_p.shape[-1])
        if beams > 1:
            tokens, finished = choose(tokens, parents), choose(finished, parents)
            cache = jax.tree.map(
                lambda x: choose(x.reshape(images, beams, -1), parents).reshape(x.shape), cache
            )
        tokens = tokens.at[:, :, place].set(jnp.where(finished, -1, last))
        return place + 1, Beams(tokens, total, last == end), last, cache

    shape = images, beams
    # All beams are alike at first, so only one may be extended.
    total = jnp.full(shape, -1e9).at[:, 0].set(0)
    start = Beams(jnp.full((*shape, length), -1), total, jnp.zeros(shape, bool))
    found = jax.lax.while_loop(going, extend, (jnp.int32(0), start, jnp.full(shape, end), cache))[1]
    per_token = found.log_probability / (found.tokens >= 0).sum(-1)
    order = jnp.lexsort((-per_token, ~found.finished), axis=1)
    return Beams(*(choose(values, order) for values in found))
