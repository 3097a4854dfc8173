import itertools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hindsight_jax.models.decoder import DecoderSize
from hindsight_jax.models.model import Skeleton
from hindsight_jax.models.presets import preset
from hindsight_jax.models.search import beam_search
from hindsight_jax.models.text_heads import Answerer, Captioner
from tests.support import MICRO_MODEL

END = 3
NODES = np.random.default_rng(0).normal(size=(2, 5, 16)).astype(np.float32)


def build(kind):
    encoder = types.SimpleNamespace(
        spec=preset("tiny", **MICRO_MODEL), dtype=jnp.float32, remat=False
    )
    skeleton = Skeleton(lambda rngs: kind(encoder, DecoderSize(8, 2, 2), END, END + 1, rngs))
    random = np.random.default_rng(1)
    return skeleton(
        {
            n: jnp.asarray(random.normal(0, 0.5, w.shape), w.dtype)
            for n, w in skeleton.shapes.items()
        }
    )


def graph(nodes):
    """The last node is padding."""
    valid = jnp.broadcast_to(jnp.arange(5) < 4, (len(nodes), 5))
    return types.SimpleNamespace(nodes=nodes, patches=types.SimpleNamespace(valid=valid))


def test_the_cache_gives_what_the_whole_text_does():
    head = build(Captioner)
    beams = jax.jit(lambda nodes: head.write(graph(nodes), 3, 6))(NODES)
    other = NODES.copy()
    other[:, 4] = 9
    log_p = jax.jit(lambda n, t: jax.nn.log_softmax(head(graph(n), t)))(other, beams.tokens)
    tokens = np.asarray(beams.tokens)
    each = np.take_along_axis(np.asarray(log_p), tokens[..., None], -1)[..., 0]
    assert (tokens >= 0).sum(-1).max() > 2
    np.testing.assert_allclose(beams.log_probability, each.sum(-1, where=tokens >= 0), atol=1e-4)


def test_an_answer_depends_on_its_own_question_and_image_alone():
    head = build(Answerer)
    answer = jax.jit(lambda nodes, tokens: head(graph(nodes), tokens))
    together = answer(
        NODES, np.array([[[0, 1, 2, END], [-1] * 4], [[1, 1, 1, END], [2, END, -1, -1]]])
    )
    np.testing.assert_allclose(
        together[1, 1], answer(NODES[1:], np.array([[[2, END]]]))[0, 0], atol=1e-5
    )
    assert np.isfinite(together).all()


@pytest.mark.parametrize("beams", [1, 27])
def test_one_beam_is_greedy_and_enough_find_the_best_text(beams):
    # The next token depends on the last two. The cache carries the earlier one.
    table = np.log(np.random.default_rng(2).dirichlet(np.ones(3), (3, 3))).astype(np.float32)

    def step(last, _, before):
        return jnp.asarray(table)[before, last], last

    def log_probability(text):
        padded = (2, 2, *text)
        return sum(table[padded[i : i + 3]] for i in range(len(text)))

    found = jax.jit(lambda: beam_search(step, jnp.full(beams, 2), 1, beams, 4, 2))()
    if beams == 1:
        wanted = (2, 2)
        while len(wanted) < 6 and 2 not in wanted[2:]:
            wanted += (int(table[wanted[-2:]].argmax()),)
        wanted = wanted[2:]
    else:
        texts = [(*words, 2) for n in range(4) for words in itertools.product((0, 1), repeat=n)]
        wanted = max(texts, key=lambda text: log_probability(text) / len(text))
    assert found.tokens[0, 0].tolist() == [*wanted, *[-1] * (4 - len(wanted))]
    assert found.log_probability[0, 0] == pytest.approx(log_probability(wanted), abs=1e-5)
    assert found.finished[0, 0] == (wanted[-1] == 2)
