"""Each operation inside a kernel, against JAX's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxac.gpu import point_updates, rollout_kernel
from tests.probes import assert_close, assert_same_bits

X = np.random.default_rng(0).uniform(-3, 3, (2, 20, 3)).astype(np.float32)
X[0, 0] = [np.nan, 0, 1]
X[0, 1] = [2, 2, -np.inf]


def in_kernel_and_plain(as_on_gpu, function, inputs):
    def body(count, x):
        return count + 1, jax.vmap(function)(x)

    def run(scan):
        return jax.jit(lambda inputs: scan(body, jnp.zeros(20, jnp.int32), inputs))(inputs)

    with as_on_gpu():
        found = run(rollout_kernel.scan)
    return found, run(jax.lax.scan)


def arithmetic(x):
    a, b, c = x
    positive, unit = abs(b) + 0.1, b / 4
    unary = [jnp.sin, jnp.cos, jnp.arctan, jnp.tanh, jax.nn.sigmoid, jnp.exp, jnp.expm1, jnp.sign]
    return (
        [f(b) for f in (*unary, jnp.floor, jnp.ceil, jnp.square, jnp.negative)],
        [f(positive) for f in (jnp.sqrt, jax.lax.rsqrt, jnp.log, jnp.log1p)],
        [f(unit) for f in (jnp.tan, jnp.arcsin, jnp.arccos, jax.lax.erf_inv)],
        [a % 0.7, b**3, positive**b, jnp.arctan2(a, b), jnp.isfinite(c), jax.nn.relu(a)],
        [jnp.maximum(a, b), jnp.minimum(b, a), jax.lax.clamp(-1.0, a, 1.0), jnp.isnan(a)],
    )


def integers_and_booleans(x):
    n, flags = (5 * x[1]).astype(jnp.int32), x > 0
    return (
        [n // 3, n % 3, abs(n), jnp.sign(n), jnp.clip(n, -2, 2), n.astype(bool), n >= 0, n & 6],
        [flags.any(), flags.all(), flags.sum(), flags.max(), ~flags, flags[0] ^ flags[1]],
        [flags.astype(jnp.float32), flags[0] == flags[1], jnp.where(flags[2], flags[0], flags[1])],
        [x[n % 3], x[n], jax.lax.select_n(n % 3, *x), jnp.array([5, 6, 7])[n % 3]],
    )


def shapes(x):
    square = jnp.stack([x, 2 * x, x[::2].repeat(2)[:3] + jnp.arange(3)], 1)
    joined = jnp.concatenate([square.T.ravel(), x])
    return [*jnp.split(joined, [2, 7]), square.sum(0), square.max(1), square.min(), *square]


@pytest.mark.parametrize("function", [arithmetic, integers_and_booleans, shapes])
def test_operations_are_jaxs_own(as_on_gpu, function):
    assert_close(*in_kernel_and_plain(as_on_gpu, function, X), 1e-5)


def test_random_numbers_have_jaxs_bits(as_on_gpu):
    def draws(key):
        first, second = jax.random.split(jax.random.fold_in(key, 7))
        return second, jax.random.bits(first, (2, 2)), jax.random.randint(second, (), 0, 10)

    keys = jax.random.split(jax.random.key(0), (2, 20))
    assert_same_bits(*in_kernel_and_plain(as_on_gpu, draws, keys))


@pytest.mark.parametrize(
    "function",
    [
        lambda key: jax.random.bits(key, (), jnp.uint8).astype(jnp.int32),
        lambda key: jax.random.uniform(key, (100,)).sum(),
        lambda key: jax.random.permutation(key, 3),
    ],
)
def test_what_a_kernel_cannot_do_is_refused(as_on_gpu, function):
    with pytest.raises(rollout_kernel.Unsupported):
        in_kernel_and_plain(as_on_gpu, function, jax.random.split(jax.random.key(0), (2, 20)))


def test_another_generator_is_refused(as_on_gpu):
    with jax.threefry_partitionable(False), pytest.raises(rollout_kernel.Unsupported):
        in_kernel_and_plain(
            as_on_gpu, jax.random.bits, jax.random.split(jax.random.key(0), (2, 20))
        )


def test_point_updates_as_selects_change_no_result():
    def updates(y, x):
        grid = jnp.arange(12.0).reshape(3, 4)
        clipped = grid.at[y, x].set(-1, mode="clip")
        return grid.at[y, x].set(-1), grid.at[y, x].add(5), grid.at[y].set(0), clipped

    y, x = np.mgrid[-5:5, -6:6].reshape(2, -1)
    rewritten = point_updates.as_selects(updates)
    assert str(jax.make_jaxpr(rewritten)(0, 0)).count("= scatter") == 2
    assert_same_bits(jax.jit(jax.vmap(rewritten))(y, x), jax.jit(jax.vmap(updates))(y, x))
