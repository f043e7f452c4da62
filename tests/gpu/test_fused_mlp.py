"""The kernels against the plain MLP at full precision."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxac.networks import ACTIVATIONS, MLP
from tests.probes import KERNEL_TOLERANCE, assert_near_in_norm


def random_case(mlp, inputs, rows, runs=()):
    random = np.random.default_rng(0)

    def draw(*shape):
        return random.normal(size=(*runs, *shape)).astype(np.float32)

    widths = (inputs, *mlp.hidden, mlp.outputs)
    layers = [
        {"kernel": draw(a, b) / a**0.5, "bias": draw(b)} for a, b in itertools.pairwise(widths)
    ]
    return {"params": {"layers": layers}}, draw(rows, inputs), draw(rows, mlp.outputs)


def outputs_and_gradients(mlp, argnums=(0, 1)):
    def function(params, x, weights):
        def loss(params, x):
            return jnp.square(mlp.apply(params, x) - weights).sum()

        return mlp.apply(params, x), jax.grad(loss, argnums)(params, x)

    return function


def compare(as_on_gpu, function, args, kernels=2, tolerance=KERNEL_TOLERANCE):
    with jax.default_matmul_precision("highest"):
        expected = jax.jit(function)(*args)
    with as_on_gpu():
        traced = jax.jit(function).trace(*args)
        found = traced.lower().compile()(*args)
    assert sum(f"mlp_{way}ward" in str(traced.jaxpr) for way in ("for", "back")) == kernels
    assert_near_in_norm(found, expected, tolerance)


@pytest.mark.parametrize(
    ("mlp", "inputs", "rows"),
    [
        (MLP((64, 64), "tanh", 2), 4, 40_000),
        (MLP((50, 7), "silu", 17), 31, 131),
        (MLP((64, 32), "gelu", 1, layer_norm=True), 3, 5),
        (MLP((64, 64), "elu", 3), 400, 300),
        (MLP((20,), "tanh", 3), 200, 20),
    ],
)
def test_outputs_and_gradients_are_the_plain_ones(as_on_gpu, mlp, inputs, rows):
    compare(as_on_gpu, outputs_and_gradients(mlp), random_case(mlp, inputs, rows))


@pytest.mark.parametrize("argnums", [0, 1])
def test_runs_under_vmap_with_either_gradient_alone(as_on_gpu, argnums):
    mlp = MLP((64, 64), "tanh", 2)
    function = jax.vmap(outputs_and_gradients(mlp, argnums))
    compare(as_on_gpu, function, random_case(mlp, 4, 200, runs=(3,)))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_has_a_kernel(as_on_gpu, activation):
    mlp = MLP((16,), activation, 1)
    compare(as_on_gpu, mlp.apply, random_case(mlp, 3, 16)[:2], kernels=1)


def test_bfloat16_rounds_the_products_and_keeps_float32_gradients(as_on_gpu):
    exact, rounded = MLP((64, 64), "tanh", 2), MLP((64, 64), "tanh", 2, dtype=jnp.bfloat16)
    args = random_case(exact, 4, 256)
    compare(as_on_gpu, outputs_and_gradients(rounded), args, tolerance=2e-2)
    found, expected = (jax.jit(outputs_and_gradients(mlp))(*args) for mlp in (rounded, exact))
    assert {leaf.dtype for leaf in jax.tree.leaves(found)} == {np.dtype("float32")}
    assert 1e-3 < np.linalg.norm(found[0] - expected[0]) / np.linalg.norm(expected[0]) < 2e-2


@pytest.mark.parametrize(
    "mlp", [MLP((128,), "tanh", 2), MLP((), "tanh", 2), MLP((50,), "tanh", 2, layer_norm=True)]
)
def test_other_networks_take_the_plain_path(as_on_gpu, mlp):
    compare(as_on_gpu, outputs_and_gradients(mlp), random_case(mlp, 4, 32), kernels=0)


def test_a_chosen_matmul_precision_takes_the_plain_path(as_on_gpu):
    mlp = MLP((64,), "tanh", 2)
    with as_on_gpu(), jax.default_matmul_precision("highest"):
        assert "pallas" not in str(jax.make_jaxpr(mlp.apply)(*random_case(mlp, 4, 32)[:2]))
