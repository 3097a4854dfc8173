import re
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hindsight_jax.models import convolutions, cpu_convolutions, tiling
from hindsight_jax.models.convolutions import convolve_on_accelerator, convolve_stack

# The patch size, the number of extractors, and each layer's kernel size, channels and pool.
STACKS = {
    "small": (8, 2, [(3, 8, False), (3, 8, True), (2, 6, False)]),
    "odd": (39, 3, [(5, 4, False), (5, 8, True), (2, 8, False), (4, 8, True), (5, 5, False)]),
    "pools": (11, 1, [(2, 8, True), (1, 9, False), (3, 4, True)]),
    "single": (4, 2, [(4, 5, False)]),
}
TABLE_1 = (
    64,
    5,
    [(5, 32, False), (5, 32, True), (3, 64, False), (3, 64, True)]
    + [(3, 128, False)] * 2
    + [(3, 128, True), (3, 256, False)],
)


def make(stack, batch=2, count=5):
    side, extractors, layers = stack
    rng = np.random.default_rng(0)
    kernels, biases, inputs = [], [], 3
    for size, outputs, _ in layers:
        shape = (extractors, size, size, inputs, outputs)
        kernels.append(np.float32(rng.normal(0, (2 / inputs) ** 0.5 / size, shape)))
        biases.append(np.float32(rng.normal(0, 0.1, (extractors, outputs))))
        inputs = outputs
    patches = np.float32(rng.normal(size=(batch, count, side, side, 3)))
    return (patches, kernels, biases), tuple(pool for *_, pool in layers)


def plain(patches, kernels, biases, pools):
    def extract(kernels, biases):
        x = patches.reshape(-1, *patches.shape[2:]).transpose(0, 3, 1, 2)
        for kernel, bias, pool in zip(kernels, biases, pools, strict=True):
            x = lax.conv(x, kernel.transpose(3, 2, 0, 1), (1, 1), "VALID")
            x = jax.nn.relu(x + bias[:, None, None])
            if pool:
                x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        return x.reshape(*patches.shape[:2], -1)

    return jax.vmap(extract, out_axes=2)(kernels, biases)


def cotangent_for(value):
    return np.cos(np.arange(value.size)).reshape(value.shape).astype(value.dtype)


def value_and_gradients(form, pools):
    def run(*arguments):
        value, pullback = jax.vjp(partial(form, pools=pools), *arguments)
        return value, pullback(cotangent_for(value))

    return jax.jit(run)


@cache
def expected(name):
    arguments, pools = make(STACKS[name])
    return value_and_gradients(plain, pools)(*arguments)


def assert_close(results, references, tolerance=5e-5):
    for result, reference in zip(*map(jax.tree.leaves, (results, references)), strict=True):
        scale = np.abs(reference).max()
        assert scale > 0
        np.testing.assert_allclose(np.float32(result), reference, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("name", STACKS)
def test_values_and_gradients_equal_the_plain_form(name):
    arguments, pools = make(STACKS[name])
    assert_close(value_and_gradients(convolve_stack, pools)(*arguments), expected(name))


@pytest.mark.parametrize("name", ["small", "pools"])
def test_the_accelerator_form_equals_the_plain_form(name):
    arguments, pools = make(STACKS[name])
    assert_close(value_and_gradients(convolve_on_accelerator, pools)(*arguments), expected(name))


def test_table_1_keeps_float32_accuracy():
    arguments, pools = make((64, 1, TABLE_1[2]), batch=1, count=2)
    assert_close(
        convolve_stack(*arguments, pools), jax.jit(plain, static_argnums=3)(*arguments, pools)
    )


def test_a_patch_does_not_depend_on_the_others():
    (patches, *weights), pools = make(STACKS["small"])
    spoiled = np.full_like(patches, np.nan)
    spoiled[1, 2] = patches[1, 2]
    clean, beside_nan = (convolve_stack(x, *weights, pools)[1, 2] for x in (patches, spoiled))
    np.testing.assert_array_equal(beside_nan, clean)


def test_no_patches_give_no_features():
    arguments, pools = make(STACKS["small"], count=0)
    assert convolve_stack(*arguments, pools).shape == (2, 0, 2, 6)


def test_bfloat16_in_and_out():
    arguments, pools = make(STACKS["small"])
    rounded = jax.tree.map(lambda x: x.astype(jnp.bfloat16), arguments)
    results = value_and_gradients(convolve_stack, pools)(*rounded)
    assert all(x.dtype == jnp.bfloat16 for x in jax.tree.leaves(results))
    assert_close(
        results, value_and_gradients(plain, pools)(*jax.tree.map(np.float32, rounded)), 0.02
    )


@pytest.mark.parametrize("form", [convolve_stack, cpu_convolutions.convolve_on_cpu])
def test_gradients_under_vmap(form):
    (patches, *weights), pools = make(STACKS["small"])

    def one_image(image, cotangent):
        _, pullback = jax.vjp(partial(form, pools=pools), image[None], *weights)
        return pullback(cotangent[None])

    value, gradients = expected("small")
    by_patch, *by_weight = jax.jit(jax.vmap(one_image))(patches, cotangent_for(value))
    assert_close((by_patch[:, 0], jax.tree.map(lambda x: np.sum(x, 0), by_weight)), gradients)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_each_platform_lowers_its_own_form_alone(platform):
    arguments, pools = make(STACKS["small"])
    traced = value_and_gradients(convolve_stack, pools).trace(*arguments)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.convolution" in text) == (platform != "cpu")
    assert ("stablehlo.gather" in text) == (platform == "cpu")


def test_the_papers_batch_of_8_fits_in_6_gb():
    (_, *weights), pools = make(TABLE_1, batch=1, count=1)
    patches = jax.ShapeDtypeStruct((8, 341, 64, 64, 3), jnp.float32)
    gradient = jax.grad(lambda weights, x: convolve_stack(x, *weights, pools).sum())
    compiled = jax.jit(gradient).lower(weights, patches).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 6e9


@pytest.mark.parametrize("form", [cpu_convolutions.convolve_on_cpu, convolve_on_accelerator])
def test_devices_exchange_no_activations_between_uneven_chunks_and_tiles(form, monkeypatch):
    monkeypatch.setattr(convolutions, "KEPT_VALUES", 2000)
    monkeypatch.setattr(tiling, "_CHUNK_VALUES", 1)
    monkeypatch.setattr(tiling, "_CHUNK_TILES", 4)
    monkeypatch.setattr(tiling, "_TILE", 4)
    (patches, *weights), pools = make(STACKS["pools"])
    mesh = jax.sharding.Mesh(jax.devices()[:2], "batch")
    patches = jax.device_put(patches, jax.NamedSharding(mesh, jax.P("batch")))
    compiled = value_and_gradients(form, pools).lower(patches, *weights).compile()
    assert "all-reduce" in compiled.as_text()
    assert not re.search("all-gather|all-to-all|collective-permute", compiled.as_text())
    assert_close(compiled(patches, *weights), expected("pools"))
