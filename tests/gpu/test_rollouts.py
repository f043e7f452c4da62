"""A GPU's rollouts against a CPU's: the same random numbers, and so the same episodes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import rollout
from jaxac.distributions import Categorical
from jaxac.envs import names
from tests.probes import (
    AIM,
    KERNEL_TOLERANCE,
    PROBE,
    Probe,
    assert_near_in_norm,
    assert_same_bits,
    gpu_only,
    on_cpu,
)

KEY = jax.random.key(0)
ONE_KERNEL = ["CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCar-v0"]


def uses_one_kernel(as_on_gpu, env, num_envs=20, **settings):
    agent = jaxac.ppo(env, tuned=False, num_envs=num_envs, rollout_length=12, **settings)
    state = on_cpu(jaxac.init, agent, KEY)
    collect = jax.jit(lambda agent, state, key: agent.collect(state, key))
    expected = on_cpu(collect, agent, state, KEY)
    args = jax.device_put((agent, state, KEY), jax.devices()[0])
    with as_on_gpu():
        traced = collect.trace(*args)
        assert_near_in_norm(traced.lower().compile()(*args), expected, KERNEL_TOLERANCE)
    return "name=rollout" in str(traced.jaxpr)


@pytest.mark.parametrize(
    ("env", "num_envs"),
    [("Acrobot-v1", 20), (AIM, 1), gpu_only("CartPole-v1", 5000), gpu_only("Pendulum-v1", 4)],
)
def test_a_small_environment_runs_in_one_kernel(as_on_gpu, env, num_envs):
    assert uses_one_kernel(as_on_gpu, env, num_envs, env_params={"max_steps_in_episode": 5})


def test_a_grid_runs_without_scatters(as_on_gpu):
    assert not uses_one_kernel(as_on_gpu, "Breakout-MinAtar")
    agent = jaxac.ppo("Breakout-MinAtar", tuned=False, num_envs=2)
    state = jax.eval_shape(jaxac.init, agent, KEY)

    def scatters():
        return str(jax.make_jaxpr(lambda state: agent.collect(state, KEY))(state)).count("scatter[")

    plain = scatters()
    with as_on_gpu():
        assert scatters() == plain - 4


@pytest.mark.parametrize("env", [gpu_only(name) for name in names() if "MNIST" not in name])
def test_every_environment_gives_the_same_rollout(as_on_gpu, env):
    assert uses_one_kernel(as_on_gpu, env) or env not in ONE_KERNEL


def test_an_operation_that_no_kernel_has_takes_the_packed_scan(as_on_gpu):
    class Sorting(Probe):
        def get_obs(self, state, params=None, key=None):
            return jnp.sort(super().get_obs(state))

    assert not uses_one_kernel(as_on_gpu, Sorting(), info_metrics=("lucky",))


def test_a_policy_may_differ_between_environments(as_on_gpu):
    agent = jaxac.ppo(PROBE, num_envs=2)
    logits = np.float32([[50, 0], [0, 50]])

    def actions(envs):
        def policy(obs, carry):
            return Categorical(logits + 0 * obs), carry

        return rollout.collect(agent.env, agent.env_params, policy, envs, KEY, 3)[1].action

    envs = jaxac.init(agent, KEY).envs.episodes
    with as_on_gpu():
        assert_same_bits(jax.jit(actions)(envs), np.tile([0, 1], (3, 1)))
