"""Whole runs as a GPU makes them, against the plain ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxac
from jaxac import gpu
from jaxac.gpu import tactics
from tests.probes import KERNEL_TOLERANCE, assert_near_in_norm, gpu_only, on_cpu, tiny

KEYS = jax.random.split(jax.random.key(0), 2)
REPLAY = {"total_steps": 128, "warmup_steps": 32, "buffer_size": 128}


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [
        ("ppo", "CartPole-v1", {"total_steps": 2048}),
        ("sac", "Pendulum-v1", REPLAY),
        gpu_only("ppo", "Breakout-MinAtar", {"total_steps": 2048}),
        gpu_only("a2c", "Pendulum-v1", {"total_steps": 512}),
        gpu_only("td_actor_critic", "CartPole-v1", {"total_steps": 256}),
        gpu_only("reinforce", "CartPole-v1", {"total_steps": 150, "baseline": "least_variance"}),
        gpu_only("td3", "Pendulum-v1", REPLAY),
        gpu_only("dqn", "CartPole-v1", REPLAY),
        gpu_only("pqn", "CartPole-v1", {"total_steps": 1024}),
    ],
)
def test_runs_under_vmap_change_the_parameters_as_plain_ones_do(as_on_gpu, name, env, settings):
    # Adam and the kink of a relu would blow a rounding error up into a whole step.
    smooth = {"optimizer": "sgd", "learning_rate": 0.01, "activation": "tanh"}
    agent = jaxac.agents.AGENTS[name].create(env, tuned=False, **smooth, **settings)

    def change(agent, key):
        before, (after, metrics) = jaxac.init(agent, key), jaxac.train(agent, key)
        moved = jax.tree.map(lambda a, b: (a - b).ravel(), after.params, before.params)
        return jnp.concatenate(jax.tree.leaves(moved)), metrics["value_loss"][
            agent.warmup_updates :
        ]

    changes = jax.jit(jax.vmap(change, (None, 0)))
    expected = on_cpu(changes, agent, KEYS)
    with as_on_gpu():
        assert_near_in_norm(changes(agent, KEYS), expected, 5 * KERNEL_TOLERANCE)


@pytest.fixture
def gpu_present(monkeypatch):
    monkeypatch.setattr(tactics, "is_present", lambda: True)
    monkeypatch.setenv(tactics.SWITCH, "1")


def telling(x, other=1.0):
    """Has a sine if it was traced for a GPU."""
    return (jnp.sin(x) if gpu.is_target() else x * x) + other


def lowered(function, *args, platform="cuda"):
    return jax.jit(function).trace(*args).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("platform", ["cuda", "cpu", "tpu"])
def test_only_a_gpu_runs_the_gpus_trace(gpu_present, platform):
    text = lowered(lambda x: gpu.tuned(telling, x), 3.0, platform=platform)
    assert ("sine" in text) == (platform == "cuda")


def test_the_gpus_trace_is_off_by_default(gpu_present, monkeypatch):
    monkeypatch.delenv(tactics.SWITCH)
    assert "sine" not in lowered(lambda x: gpu.tuned(telling, x), 3.0)


def test_a_whole_run_has_the_same_value_and_derivative_where_a_gpu_is_present(monkeypatch):
    def final_entropy(rate):
        return jaxac.train(tiny(learning_rate=rate, epochs=1), KEYS[0])[1]["entropy"][-1]

    expected = jax.value_and_grad(final_entropy)(0.1)
    monkeypatch.setattr(tactics, "is_present", lambda: True)
    monkeypatch.setenv(tactics.SWITCH, "1")
    jax.clear_caches()
    assert "pallas_call" in str(jax.make_jaxpr(final_entropy)(0.1))
    assert_near_in_norm(jax.value_and_grad(final_entropy)(0.1), expected, 1e-4)
    jax.clear_caches()


def test_derivatives_use_the_plain_trace_and_skip_inputs_that_do_not_move(gpu_present):
    def with_loop(x, other):
        return telling(x) * jax.lax.while_loop(lambda y: y < 2, lambda y: 2 * y, other)

    assert jax.grad(lambda x: gpu.tuned(with_loop, x, 1.0))(3.0) == 12
    assert jax.jvp(lambda x: gpu.tuned(telling, x), (3.0,), (1.0,)) == (10, 6)


def test_arrays_that_xla_divides_between_devices_use_the_plain_trace(gpu_present):
    mesh = Mesh(jax.devices("cpu"), ("runs",))
    spread = jax.device_put(np.ones(2), NamedSharding(mesh, P("runs")))
    assert "sine" not in lowered(lambda x: gpu.tuned(telling, x), spread)
    for check_vma in (True, False):
        manual = jax.shard_map(
            lambda x: gpu.tuned(telling, x),
            mesh=mesh,
            in_specs=P("runs"),
            out_specs=P("runs"),
            check_vma=check_vma,
        )
        assert ("sine" in lowered(manual, spread)) != check_vma
