import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers import LogWrapper

from jaxac import envs, rollout
from jaxac.distributions import Categorical, Gaussian
from tests.probes import AIM, PROBE, Probe, assert_same_bits

KEY = jax.random.key(0)


def uniform(obs, carry):
    return Categorical(jnp.zeros((len(obs), 2))), carry


def collect(source, length, num_envs=3, policy=uniform, key=KEY, info=(), **params):
    env = envs.make(source)
    params = env.params(params)
    start = rollout.start(env, params, jax.random.fold_in(key, 1000), num_envs)
    return rollout.collect(env, params, policy, start, key, length, info)[1:]


@pytest.mark.parametrize("source", [PROBE, LogWrapper(PROBE)], ids=["plain", "wrapped"])
@pytest.mark.parametrize("episode_length", [1, 3])
def test_every_episode_gets_a_start_of_its_own(source, episode_length):
    batch, _ = collect(source, 60, terminate_at=episode_length)
    time, drawn = np.moveaxis(batch.obs, -1, 0)
    assert (time == np.arange(60)[:, None] % episode_length).all()
    starts = drawn[time == 0]
    assert len(np.unique(starts)) == starts.size == 180 // episode_length


@pytest.mark.parametrize("source", [PROBE, LogWrapper(PROBE)], ids=["plain", "wrapped"])
def test_next_observation_at_an_episodes_end_is_the_final_one(source):
    batch, _ = collect(source, 12)
    assert batch.truncated[:, 0].nonzero()[0].tolist() == [4, 9]
    np.testing.assert_array_equal(batch.next_obs, batch.obs + np.array([1, 0], np.float32))


def test_resets_are_not_paid_on_every_step():
    calls = []

    class Counting(Probe):
        def reset_env(self, key, params):
            jax.debug.callback(lambda: calls.append(None))
            return super().reset_env(key, params)

    run = functools.partial(collect, Counting(), 100, max_steps_in_episode=25)
    jax.block_until_ready(jax.vmap(lambda key: run(key=key))(jax.random.split(KEY)))
    assert len(calls) == 1 + 4


def test_a_runs_episodes_do_not_depend_on_the_runs_vmapped_with_it():
    together = jax.vmap(lambda n: collect(PROBE, 30, terminate_at=n)[0].obs)(jnp.array([1, 4]))
    assert_same_bits(together[1], collect(PROBE, 30, terminate_at=4)[0].obs)


def test_noise_is_independent_across_environments_dimensions_and_time():
    def standard(obs, carry):
        return Gaussian(jnp.zeros((len(obs), 2)), jnp.zeros((len(obs), 2))), carry

    noise = np.asarray(collect(AIM, 4001, policy=standard)[0].action).reshape(4001, 6)
    correlations = np.corrcoef(np.hstack([noise[1:], noise[:-1]]).T)
    np.testing.assert_allclose(correlations, np.eye(12), atol=0.07)


def test_totals_count_only_episodes_that_ended():
    batch, episodes = collect(PROBE, 12, num_envs=40, info=("lucky",), reward=2.0)
    assert episodes.number == 80
    assert episodes.totals == {
        "episode_length": 400,
        "episode_return": 800,
        "lucky": (batch.obs[jnp.array([4, 9]), :, 1] < 0.25).sum(),
    }


@pytest.mark.parametrize("length", [1, 2, 3, 9])
def test_next_values_are_those_of_the_final_observations(length):
    def critic(obs, carry=None):
        return obs[..., 0] + 10 * obs[..., 1]

    def both(limit):
        batch, _ = collect(PROBE, length, max_steps_in_episode=limit)
        return rollout.next_values(critic, batch, critic(batch.obs)), critic(batch.next_obs)

    limits = jnp.array([1, 2, 5, 9, 20])
    one_by_one, vmapped = jax.jit(lambda: (jax.lax.map(both, limits), jax.vmap(both)(limits)))()
    np.testing.assert_allclose(*one_by_one, rtol=1e-6)
    np.testing.assert_allclose(*vmapped, rtol=1e-6)
