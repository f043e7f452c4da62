import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import random
from jax.sharding import PartitionSpec as P

import jaxac
from jaxac import quick_random

KEY = random.key(7)
KEYS = random.split(KEY, (2, 3))


def in_control_flow(key):
    def body(key, _):
        key, coin, draw = random.split(key, 3)
        return key, jax.lax.cond(random.bernoulli(coin), random.normal, random.uniform, draw)

    key, draws = jax.lax.scan(body, key, length=5)
    start = key, 0.0
    _, total = jax.lax.while_loop(
        lambda x: x[1] < 2 + random.uniform(x[0]),
        lambda x: (random.fold_in(x[0], 1), x[1] + random.uniform(x[0])),
        start,
    )
    return draws, total


def with_older_bits(key):
    with jax.threefry_partitionable(False):
        return random.bits(key, (5,))


REWRITTEN = {
    "bits": lambda key: random.bits(key, (3, 5)),
    "one number": random.uniform,
    "split": lambda key: random.key_data(random.split(key, (2, 3))),
    "fold_in": lambda key: random.key_data(random.fold_in(key, np.uint32(2**32 - 1))),
    "many numbers": lambda key: jax.vmap(lambda n: random.bits(random.fold_in(key, n)))(
        jnp.arange(-2, 3)
    ),
    "raw key": lambda key: random.split(random.key_data(key)),
    "permutation": lambda key: random.permutation(key, 9),
    "control flow": in_control_flow,
}
LEFT_ALONE = {
    "narrow": lambda key: random.bits(key, (5,), jnp.uint8),
    "none": lambda key: random.bits(key, (0,)),
    "large": lambda key: random.bits(key, (2**16 + 1,)),
    "rbg": lambda _: random.bits(random.key(1, impl="rbg"), (5,)),
    "older bits": with_older_bits,
}


def quick(draw):
    return lambda key: quick_random.call(lambda: draw(key))


def assert_same(found, wanted):
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), found, wanted)


@pytest.mark.parametrize("name", REWRITTEN | LEFT_ALONE)
def test_gives_the_numbers_of_jax(name):
    draw = (REWRITTEN | LEFT_ALONE)[name]
    text = jax.jit(quick(draw)).lower(KEY).as_text()
    assert ("optimization_barrier" in text) == (name in REWRITTEN)
    assert name in LEFT_ALONE or "threefry2x32" not in text
    assert_same(jax.jit(quick(draw))(KEY), jax.jit(draw)(KEY))


@pytest.mark.parametrize("axis", [0, 1])
def test_gives_them_under_two_vmaps_over_divided_keys(axis):
    def over_keys(draw):
        return jax.jit(jax.vmap(jax.vmap(draw), axis))

    draw = REWRITTEN["split"]
    wanted = over_keys(draw)(KEYS)
    assert_same(over_keys(quick(draw))(KEYS), wanted)
    with jax.set_mesh(jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Explicit,))):
        assert_same(over_keys(quick(draw))(jax.device_put(KEYS, P("x"))), wanted)


def test_gives_them_under_shard_map():
    draw, mesh = jax.vmap(REWRITTEN["bits"]), jax.sharding.Mesh(jax.devices()[:2], "x")
    divided = jax.shard_map(quick(draw), mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    assert_same(jax.jit(divided)(KEYS[:, 0]), draw(KEYS[:, 0]))


def test_gives_them_for_a_symbolic_number_of_keys():
    draw = jax.vmap(REWRITTEN["bits"])
    keys = jax.ShapeDtypeStruct(jax.export.symbolic_shape("count"), KEY.dtype)
    assert_same(jax.export.export(jax.jit(quick(draw)))(keys).call(KEYS[0]), draw(KEYS[0]))


def test_the_form_for_other_platforms_is_the_same_hash():
    words = random.bits(KEY, (3, 20))
    assert_same(quick_random._as_jax(words), quick_random._in_one_kernel(words))


def test_keeps_derivatives():
    def noisy(scale):
        return jax.nn.relu(scale * random.normal(KEY, (8,))).sum()

    assert_same(jax.grad(quick(noisy))(2.0), jax.grad(noisy)(2.0))


@pytest.mark.parametrize("make", [jaxac.ppo, jaxac.dqn])
def test_training_has_none_of_the_loops_of_jax(make):
    agent = make("Catch-bsuite", tuned=False)
    state = jax.eval_shape(jaxac.init, agent, KEY)
    text = jax.jit(jaxac.advance, static_argnums=2).lower(agent, state, 1).as_text()
    assert "threefry2x32" not in text
