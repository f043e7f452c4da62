"""Each form that older code takes, around one task whose episodes are known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import spaces
from gymnax.wrappers import LogWrapper
from gymnax.wrappers.compat import LegacyStepAPIWrapper
from gymnax.wrappers.purerl import GymnaxWrapper

import jaxac
from jaxac import envs
from tests.envs.playing import play
from tests.probes import Probe, State


@struct.dataclass
class Params:
    max_steps_in_episode: int = 4


class Plain:
    """Shows its time and a number x. It terminates at time 2 if x < 0.3, and at 4 if x > 0.7."""

    default_params = Params()

    def reset(self, key, params):
        state = State(time=0, x=jax.random.uniform(key))
        return self.get_obs(state, params), state

    def step(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        done = self.is_terminal(state, params)
        return self.get_obs(state, params), state, 1.0, done, {}

    def get_obs(self, state, params):
        return jnp.array([state.time, state.x], jnp.float32)

    def is_terminal(self, state, params):
        return terminates(state.time, state.x) | (state.time >= params.max_steps_in_episode)

    def action_space(self, params):
        return spaces.Discrete(2)


def terminates(time, x):
    return ((time == 2) & (x < 0.3)) | ((time == 4) & (x > 0.7))


class Resetting(GymnaxWrapper):
    def step(self, key, state, action, params):
        key, reset_key = jax.random.split(key)
        *start, reward, done, info = self._env.step(key, state, action, params)
        fresh = list(self.restart(reset_key, state, params))
        return *jax.tree.map(lambda a, b: jnp.where(done, a, b), fresh, start), reward, done, info

    def restart(self, key, state, params):
        return self._env.reset(key, params)


class Stale(Resetting):
    """Like brax's wrapper, it goes back to its first state."""

    def restart(self, key, state, params):
        state = state.replace(time=0)
        return self.get_obs(state, params), state


class OldSubclass(Probe):
    """As written for gymnax 0.0.9, and run on the installed base class."""

    default_params = Params()
    is_terminal = Plain.is_terminal

    def step_env(self, key, state, action, params):
        *values, _ = Plain.step(self, key, state, action, params)
        return *values, {"discount": self.discount(state, params)}


class NewStyle(Probe):
    default_params = Params()

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        return self.get_obs(state), state, 1.0, terminates(state.time, state.x), {}


class Doubling(GymnaxWrapper):
    """It does not know of the final observation in `info`."""

    def reset(self, key, params):
        obs, state = self._env.reset(key, params)
        return obs * jnp.array([1, 2]), state

    def step(self, *args):
        obs, *rest = self._env.step(*args)
        return obs * jnp.array([1, 2]), *rest


class Marked(Plain):
    """It has no parameters, so only `info` shows its limit."""

    default_params = None

    def __init__(self, marks):
        self.marks = marks

    def step(self, key, state, action, params):
        obs, state, reward, done, _ = super().step(key, state, action, Params())
        terminated = terminates(state.time, state.x)
        known = {"truncated": done & ~terminated, "discount": 1.0 - terminated, "final_obs": obs}
        return obs, state, reward, done, {name: known[name] for name in self.marks}


class StaticLimit(Plain):
    @struct.dataclass
    class Static:
        max_steps_in_episode: int = struct.field(pytree_node=False, default=4)

    default_params = Static()


def episodes(source, scale=1):
    """The time and x where each step began, and its result."""
    env = envs.make(source)
    now, _, result = jax.device_get(play(env, env.params(None), 16, num_envs=8))
    return now.obs[..., 0], now.obs[..., 1] / scale, result


@pytest.mark.parametrize(
    "source",
    [
        Plain(),
        Resetting(Plain()),
        Stale(Plain()),
        OldSubclass(),
        LogWrapper(OldSubclass()),
        StaticLimit(),
        Doubling(LegacyStepAPIWrapper(NewStyle())),
        Marked(["discount"]),
        Resetting(Marked(["truncated", "final_obs"])),
    ],
    ids=lambda source: type(source).__name__,
)
def test_ends_are_told_apart_with_true_final_observations_and_fresh_starts(source):
    scale = 2 if isinstance(source, Doubling) else 1
    time, x, result = episodes(source, scale)
    terminated = terminates(time + 1, x)
    truncated = (time + 1 == 4) & ~terminated
    assert truncated.any()
    assert terminated[time + 1 == 4].any()
    np.testing.assert_array_equal(result.terminated, terminated)
    np.testing.assert_array_equal(result.truncated, truncated)
    final = np.stack([time + 1, scale * x], -1)
    np.testing.assert_array_equal(result.obs[~terminated], final[~terminated])
    np.testing.assert_array_equal(time[:, 1:] == 0, result.done[:, :-1])
    assert len(np.unique(x)) == (time == 0).sum()


class ShowsLimit(Plain):
    def get_obs(self, state, params):
        return jnp.array([state.time, state.x, state.time / params.max_steps_in_episode])


class PaysAtTheEnd(Plain):
    def step(self, *args):
        obs, state, _, done, info = super().step(*args)
        return obs, state, 1.0 * done, done, info


@pytest.mark.parametrize(
    "source", [Resetting(ShowsLimit()), PaysAtTheEnd(), Resetting(Marked(["truncated"]))]
)
def test_a_limit_that_is_part_of_the_task_or_has_no_final_observation_terminates(source):
    time, x, result = episodes(source)
    np.testing.assert_array_equal(result.terminated, terminates(time + 1, x) | (time + 1 == 4))
    assert not result.truncated.any()


class Counted(NamedTuple):
    inner: State
    episodes: jax.Array


class Counting(GymnaxWrapper):
    def reset(self, key, params):
        obs, state = self._env.reset(key, params)
        return obs, Counted(state, 0)

    def step(self, key, state, action, params):
        obs, inner, reward, done, _ = self._env.step(key, state.inner, action, params)
        return obs, Counted(inner, state.episodes + done), reward, done, {"count": state.episodes}


def test_a_wrapper_that_resets_freshly_keeps_its_state_across_episodes():
    *_, result = episodes(Counting(Resetting(Plain())))
    np.testing.assert_array_equal(result.info["count"][:, 1:], result.done.cumsum(1)[:, :-1])


def test_a_limit_that_is_passed_by_one_is_known_even_inside_a_trace():
    class Late(Plain):
        def is_terminal(self, state, params):
            return state.time > params.max_steps_in_episode

    found = []
    jax.eval_shape(lambda: found.append(envs.make(Late())))
    assert found[0].time_limit(Params(10)) == 11


def test_an_old_wrapper_around_a_new_environment_is_told_the_remedy():
    class Old(GymnaxWrapper):
        def step(self, *args):
            obs, state, reward, done, info = self._env.step(*args)
            return obs, state, reward, done, info

    with pytest.raises(TypeError, match=r"put gymnax\.wrappers\.compat\.LegacyStepAPIWrapper"):
        jaxac.ppo(Old(NewStyle()))
