import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxac import envs, rollout, starts
from jaxac.distributions import Categorical
from tests.probes import Probe, State, assert_close

KEY = jax.random.key(0)


class World(Probe):
    """Its reset averages many numbers. Episodes end at random, several environments' at once."""

    def __init__(self, count_reset=None):
        self.count_reset = count_reset

    def reset_env(self, key, params):
        x = params.reward * jax.random.uniform(key, (100_000,)).mean()
        if self.count_reset:
            jax.debug.callback(self.count_reset, x)
        return jnp.array([0, x]), State(time=0, x=x)

    def step_env(self, key, state, action, params):
        obs, state, reward, _, info = super().step_env(key, state, action, params)
        return obs, state, reward, jax.random.uniform(key) < 0.2, info


def collect(env, reward=1.0, num_envs=5):
    def uniform(obs, carry):
        return Categorical(jnp.zeros((num_envs, 2))), carry

    params = env.params({"reward": reward, "max_steps_in_episode": 100})
    first = rollout.start(env, params, KEY, num_envs)
    return rollout.collect(env, params, uniform, first, jax.random.key(1), 12)[1]


def test_a_costly_reset_runs_once_for_each_episode():
    drawn = []
    batch = jax.jit(collect, static_argnums=0)(envs.make(World(drawn.append)))
    ended = int(batch.done.sum())
    jax.effects_barrier()
    assert batch.done.sum(1).max() > 1
    assert len(drawn) == len(np.unique(drawn)) == 5 + ended


def test_costly_resets_give_the_starts_and_derivatives_of_cheap_ones(monkeypatch):
    env = envs.make(World())

    def observations_and_slope(rewards):
        slope = jax.grad(lambda reward: collect(env, reward).obs.sum())(rewards[0])
        return jax.vmap(lambda reward: collect(env, reward, 70).obs)(rewards), slope

    costly = jax.jit(observations_and_slope)(jnp.array([1.0, 2.0]))
    monkeypatch.setattr(starts, "is_costly", lambda *_: False)
    assert_close(costly, jax.jit(lambda x: observations_and_slope(x))(jnp.array([1.0, 2.0])), 1e-6)
    assert costly[1] == pytest.approx(5 * 12 / 2, rel=0.01)


@pytest.mark.parametrize("name", ["CartPole-v1", "Freeway-MinAtar"])
def test_a_reset_that_costs_less_than_a_step_is_cheap(name):
    env = envs.make(name)
    assert not starts.is_costly(env, env.params(None))
