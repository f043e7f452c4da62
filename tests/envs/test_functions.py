from typing import NamedTuple

import jax
import numpy as np
import pytest

import jaxac
from jaxac import envs
from tests.envs.playing import play


class Params(NamedTuple):
    stride: float = 1.0


def reset(key):
    return 0.0, {"x": 0.0}


def step(key, state, action, params):
    state["x"] += params.stride  # in place, as brax does
    return state["x"], state, 1, state["x"] >= 6, {"far": state["x"] > 2, "text": "unused"}


WALK = envs.from_functions(reset, step, 2, params=Params(), max_steps_in_episode=4)


@pytest.mark.parametrize(
    ("changes", "seen", "terminated", "truncated"),
    [
        (None, [1, 2, 3, 4, 1], [], [3]),
        (Params(2), [2, 4, 6, 2, 4], [2], []),
        ({"max_steps_in_episode": 2}, [1, 2, 1, 2, 1], [], [1, 3]),
    ],
)
def test_steps_are_counted_and_params_reach_the_functions(changes, seen, terminated, truncated):
    env = envs.make(WALK)
    *_, result = play(env, env.params(changes), 5, num_envs=1)
    assert result.obs[0].tolist() == seen
    assert np.flatnonzero(result.terminated).tolist() == terminated
    assert np.flatnonzero(result.truncated).tolist() == truncated
    assert list(result.info) == ["far"]


def test_the_time_limit_is_known_and_may_be_lifted():
    env = envs.make(WALK)
    assert env == envs.make(WALK)
    assert env.time_limit(env.params(None)) == 4
    assert env.time_limit(env.params({"max_steps_in_episode": None})) is None
    with pytest.raises(ValueError, match="max_steps_in_episode must be at least 1"):
        env.params({"max_steps_in_episode": 0})


@pytest.mark.parametrize("tail", [(True,), (True, {})])
def test_a_step_may_truncate_for_its_own_reasons(tail):
    env = envs.make(envs.from_functions(reset, lambda k, s, a: (0.0, s, 0, False, *tail), 2))
    key, params = jax.random.key(0), env.params(None)
    assert env.step(key, env.reset(key, params).state, 0, params).truncated


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda k, s, a: (0.0, s, 0), r"step must return \(obs, state, reward, terminated\)"),
        (lambda k, s, a: (np.ones(2), s, 0, 0), r"observation is .* \(\) after a reset, but .*2"),
        (lambda k, s, a: (0.0, {"y": 0.0}, 0, 0), "state is laid out as .*'x'.* but as .*'y'"),
        (lambda k, s, a: (0.0, s, None, 0), "reward must be a scalar, not a NoneType"),
        (lambda k, s, a: (0.0, s, 1 if a else 0, 0), "Mine's step cannot be compiled by jax.jit"),
    ],
)
def test_a_faulty_step_is_named_when_the_agent_is_made(step, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxac.ppo(envs.from_functions(reset, step, 2, name="Mine"))
