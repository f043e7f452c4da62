"""The buffer against a plain list of every step."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from jaxac.envs.spaces import Box, Discrete
from jaxac.memory import bytes_of
from jaxac.replay import Replay
from jaxac.rollout import Rollout

KEY = jax.random.key(0)
NUM_ENVS, CAPACITY, GAMMA, DRAWS = 3, 22, 0.9, 6000
add, sample = jax.jit(Replay.add), jax.jit(Replay.sample, static_argnums=(2, 3))


def history(length, limit, termination_rate):
    """Steps whose observations are all different: 1,000 × environment + time, less ½ if final."""
    random = np.random.default_rng(0)
    obs = (np.arange(length)[:, None] + 1000 * np.arange(NUM_ENVS)).astype(np.float32)
    terminated, truncated = random.random(obs.shape) < termination_rate, np.zeros(obs.shape, bool)
    age = np.zeros(NUM_ENVS)
    for t in range(length):
        truncated[t] = age + 1 == limit
        age = np.where(terminated[t] | truncated[t], 0, age + 1)
    next_obs = obs + 1 - (terminated | truncated) / np.float32(2)
    action, reward = (
        np.float32(random.normal(size=(*obs.shape, 2))),
        np.float32(random.random(obs.shape)),
    )
    return Rollout(obs, None, action, reward, next_obs, terminated, truncated)


def filled(steps, rollout_length, min_time_limit=4, written=0):
    """The buffer after each rollout, and how many steps it has seen."""
    spaces = Box((), np.float32), Box((2,), np.float32)
    replay = Replay.empty(*spaces, NUM_ENVS, CAPACITY, rollout_length, min_time_limit)
    replay = replay._replace(
        written=replay.written + np.uint32(written),
        final_written=replay.final_written + np.uint32(written),
    )
    for end in range(rollout_length, len(steps.obs) + 1, rollout_length):
        batch = jax.tree.map(lambda x, end=end: x[end - rollout_length : end], steps)
        replay = add(replay, batch, batch.terminated)
        yield replay, end


def plain_transition(steps, seen, env, first, n_steps):
    total = 0
    for k, t in enumerate(range(first, min(first + n_steps, seen))):
        total += GAMMA**k * steps.reward[t, env]
        if steps.terminated[t, env]:
            return total, 0, 0
        if steps.truncated[t, env]:
            break
    return total, GAMMA ** (k + 1), steps.next_obs[t, env]


def replayed_times(replay, steps, seen, n_steps):
    """Checks each distinct draw against the list, and counts the draws of each observation."""
    drawn = jax.device_get(sample(replay, KEY, (DRAWS,), n_steps, GAMMA))
    _, distinct = np.unique(drawn.obs, return_index=True)
    env, time = np.divmod(drawn.obs[distinct].astype(int), 1000)
    expected = [plain_transition(steps, seen, *at, n_steps) for at in zip(env, time, strict=True)]
    found = np.c_[drawn.reward, drawn.discount, drawn.next_obs * (drawn.discount > 0)][distinct]
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    np.testing.assert_array_equal(drawn.action[distinct], steps.action[time, env])
    return collections.Counter(drawn.obs.tolist())


@pytest.mark.parametrize(("rollout_length", "n_steps"), [(1, 1), (1, 4), (5, 4)])
@pytest.mark.parametrize(("limit", "termination_rate"), [(4, 0), (5, 0.2), (999, 1), (999, 0)])
def test_draws_are_uniform_over_exactly_the_newest_steps(
    rollout_length, n_steps, limit, termination_rate
):
    steps = history(70, limit, termination_rate)
    # Near the end of its range, the count of steps wraps around during the test.
    for replay, seen in filled(steps, rollout_length, written=2**32 - 30):
        counts = replayed_times(replay, steps, seen, n_steps)
        assert counts.keys() == set(steps.obs[max(seen - CAPACITY, 0) : seen].flat)
    assert scipy.stats.chisquare([*counts.values()]).pvalue > 1e-4


@pytest.mark.parametrize("limit", [1, 2])
def test_under_a_shorter_time_limit_than_planned_it_forgets_sooner_and_stays_right(limit):
    steps = history(70, limit, 0)
    for replay, seen in filled(steps, 5):
        counts = replayed_times(replay, steps, seen, 4)
    assert counts.keys() == set(steps.obs[-6 * limit :].flat)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [(True, False, [0.9, 1, 5 + 9]), (True, True, [0.9, 1, 5 + 9]), (False, True, [9, 10, 5 + 9])],
)
def test_a_return_stops_at_either_end_and_bootstraps_from_the_final_observation(
    terminated, truncated, expected
):
    """Observations are their own values: 10 for the final ones, and 100 after the reset."""
    second = np.array([[False], [True], [False]])
    obs, next_obs, reward = np.float32([[1, 2, 100], [2, 10, 10], [0, 1, 5]])[..., None]
    batch = Rollout(obs, None, 0 * obs, reward, next_obs, second & terminated, second & truncated)
    replay = Replay.empty(Box((), np.float32), Discrete(2, np.int32), 1, 8, 3, 2)
    drawn = sample(add(replay, batch, batch.terminated), KEY, (99,), 3, 0.9)
    targets = drawn.reward + drawn.discount * drawn.next_obs
    assert [targets[drawn.obs == seen][0] for seen in obs.flat] == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_observations_are_kept_once_and_in_their_own_dtype(dtype):
    frames = Box((10, 10, 4), dtype)
    replay = jax.eval_shape(lambda: Replay.empty(frames, Discrete(3, jnp.int32), 4, 25_000, 8, 16))
    assert replay.obs.dtype == dtype
    assert bytes_of(replay) < 1.1 * 100_000 * frames.size * np.dtype(dtype).itemsize
