import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxac
from jaxac import sgd, slices, vectors
from tests.probes import AIM, assert_close


def descend(loss, params, obs, data, epochs=1, minibatches=1, max_grad_norm=jnp.inf):
    optimizer = optax.sgd(1.0)
    schedule = sgd.shuffled(jax.random.key(0), len(obs), epochs, minibatches)
    start = params, optimizer.init(params)
    return sgd.descend(loss, optimizer, *start, obs, data, schedule, max_grad_norm)


@pytest.mark.parametrize("rows", [96, 2048, 3000, 1031])
def test_sliced_gradient_is_the_plain_gradient(rows):
    random = np.random.default_rng(0)
    obs = jnp.array(random.normal(size=(rows, 3)))
    data = {"column": jnp.array(random.integers(2, size=rows)), "y": obs[:, 0] ** 2}
    params = {"w": jnp.array(random.normal(size=(3, 2))), "b": jnp.ones(())}

    def loss(params, obs, data):
        output = jnp.tanh(obs @ params["w"])[jnp.arange(len(obs)), data["column"]] + params["b"]
        return (output - data["y"]) ** 2, {"output": output}

    new, _, metrics = descend(loss, params, obs, data)
    plain = jax.grad(lambda params: loss(params, obs, data)[0].mean())(params)
    assert_close(jax.tree.map(jnp.subtract, params, new), plain, 1e-5)
    assert_close(metrics["output"], loss(params, obs, data)[1]["output"].mean(), 1e-5)
    assert_close(slices.map_over(lambda rows: rows.sum(1), [obs]), obs.sum(1), 1e-6)


@pytest.mark.parametrize("rows", [12, 4096])
def test_each_epoch_uses_each_row_once_and_keeps_it_with_its_data(rows):
    def loss(params, obs, data):
        return -params[obs] * data, {}

    index = jnp.arange(rows)
    new, _, _ = descend(loss, jnp.zeros(rows), index, index + 1.0, epochs=3, minibatches=4)
    np.testing.assert_allclose(new * rows / 4, 3 * (index + 1), rtol=1e-5)


@pytest.mark.parametrize(("limit", "expected"), [(1.0, [0.6, 0.8]), (10.0, [3, 4])])
def test_clipping_is_by_global_norm(limit, expected):
    def loss(params, obs, data):
        return -(3 * params["actor"] + 4 * params["critic"]) * data, {}

    params = {"actor": jnp.zeros(()), "critic": jnp.zeros(())}
    new, _, metrics = descend(loss, params, jnp.ones(2), jnp.ones(2), max_grad_norm=limit)
    np.testing.assert_allclose([new["actor"], new["critic"]], expected, rtol=1e-6)
    np.testing.assert_allclose(metrics["gradient_norm"], 5, rtol=1e-6)


@pytest.mark.parametrize("make", [jaxac.ppo, jaxac.sac])
def test_large_networks_learn_as_those_that_are_joined_into_vectors(make, monkeypatch):
    replay = {"warmup_steps": 8, "buffer_size": 64, "batch_size": 8} if make is jaxac.sac else {}
    agent = make(AIM, hidden=(8,), num_envs=4, total_steps=64, max_grad_norm=0.01, **replay)

    def trained():
        jax.clear_caches()
        state, metrics = jaxac.train(agent, jax.random.key(0))
        return (state.params, state.targets, metrics), len(jax.tree.leaves(state.opt_state))

    joined, few = trained()
    monkeypatch.setattr(vectors, "_MOST_JOINED", 0)
    apart, many = trained()
    jax.clear_caches()
    assert many > few
    assert_close(apart, joined)


@pytest.mark.parametrize("width", [2, 2**17])
def test_each_parameter_keeps_its_type(width):
    params = {"narrow": jnp.ones(width, jnp.bfloat16), "usual": jnp.ones(2)}

    def loss(params, obs, data):
        return obs * sum(leaf[0] for leaf in params.values()), {}

    optimizer, ones = optax.sgd(jnp.float32(0.5), momentum=0.9), jnp.ones(4)
    start = params, optimizer.init(params)
    new, *_ = sgd.descend(loss, optimizer, *start, ones, ones, sgd.Schedule(1, None), 9.0)
    assert [(x.dtype, x[0]) for x in new.values()] == [(x.dtype, 0.5) for x in params.values()]
