import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import run_groups
from tests.probes import AIM, assert_close

REPLAY = {"warmup_steps": 32, "buffer_size": 64, "batch_size": 8}


@pytest.fixture
def lone_device(monkeypatch):
    """On which 512 rows make groups of four runs."""
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    monkeypatch.setattr(run_groups, "usable_cores", lambda: 1)


def scaled_wave(scale, x):
    return run_groups.in_groups(lambda: {"y": scale * jnp.sin(x), "none": x[:0]}, 512)["y"]


@pytest.mark.parametrize(("runs", "has_groups"), [(15, False), (16, True), (23, True)])
def test_groups_keep_each_run_with_its_result_and_its_derivative(lone_device, runs, has_groups):
    x = jnp.arange(2.0 * runs).reshape(runs, 2)
    each = jax.vmap(scaled_wave, (None, 0))
    assert ("while" in jax.jit(each).lower(3.0, x).as_text()) == has_groups
    np.testing.assert_allclose(each(3.0, x), 3 * np.sin(x), atol=1e-6)
    np.testing.assert_allclose(jax.grad(lambda x: each(3.0, x).sum())(x), 3 * np.cos(x), atol=1e-6)


def test_only_a_cpu_with_a_known_number_of_runs_makes_groups(lone_device):
    each = jax.jit(jax.vmap(scaled_wave, (None, 0)))
    for runs, platform in ((64, "cuda"), (*jax.export.symbolic_shape("runs"), "cpu")):
        x = jax.ShapeDtypeStruct((runs, 2), jnp.float32)
        assert "while" not in jax.export.export(each, platforms=[platform])(3.0, x).mlir_module()


@pytest.mark.parametrize("runs", [3, 16])
def test_a_result_that_the_runs_share_has_its_derivative(lone_device, runs):
    @jax.jit
    def one(scale, x):
        shared, own = run_groups.in_groups(lambda: (scale**2, scale * x), 512)
        return shared * own

    x = jnp.arange(float(runs))
    with jax.enable_checks(), jax.checking_leaks():
        slope = jax.grad(lambda scale: jax.vmap(one, (None, 0))(scale, x).sum())(2.0)
    assert slope == 12 * x.sum()


def test_a_mean_over_the_runs_sees_all_of_them(lone_device):
    def centred(x):
        return run_groups.in_groups(lambda: x - jax.lax.pmean(x, "runs"), 512)

    x = jnp.arange(33.0)
    np.testing.assert_allclose(jax.vmap(centred, axis_name="runs")(x), x - 16, atol=1e-6)


@pytest.mark.parametrize(("make", "settings"), [(jaxac.ppo, {}), (jaxac.td3, REPLAY)])
def test_runs_learn_in_groups_as_they_do_alone(make, settings, monkeypatch):
    monkeypatch.setattr(run_groups, "_count_groups", lambda runs, rows: 2)
    agent = make(AIM, hidden=(7,), num_envs=4, rollout_length=8, total_steps=96, **settings)
    keys = jax.random.split(jax.random.key(0), 5)
    together = jax.vmap(lambda key: jaxac.train(agent, key)[0].params)(keys)
    for run in (1, 4):
        alone = jaxac.train(agent, keys[run])[0].params
        assert_close(jax.tree.map(lambda x, run=run: x[run], together), alone)
