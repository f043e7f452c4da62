"""What agents see of each way to declare a space, and what the environment gets back."""

import types
from typing import NamedTuple

import gymnasium.spaces as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces as gymnax

from jaxac import envs
from jaxac.envs.spaces import Box, Discrete, MultiDiscrete, as_tree

INT, BYTE, FLOAT, BOOL = map(np.dtype, ("int32", "uint8", "float32", "bool"))


def adapted(actions=2, obs=0.0, observations=None):
    functions = (lambda key: (obs, 0)), (lambda key, state, action: (obs, 0, 0, False))
    return envs.make(envs.from_functions(*functions, actions, observations=observations))


@pytest.mark.parametrize(
    ("declared", "seen", "sample", "action"),
    [
        (gym.Discrete(3, start=-1), Discrete(3, INT), 0, -1),
        ([2, 5], MultiDiscrete((2, 5), INT, (2,)), [1, 4], np.array([1, 4])),
        (
            gym.MultiDiscrete([[2], [3]], start=[[1], [5]]),
            MultiDiscrete((2, 3), INT, (2, 1)),
            [1, 2],
            np.array([[2], [7]]),
        ),
        (gym.MultiBinary(2), MultiDiscrete((2, 2), INT, (2,)), [0, 1], np.int8([0, 1])),
        (
            types.SimpleNamespace(nvec=(3, 2)),
            MultiDiscrete((3, 2), INT, (2,)),
            [2, 0],
            np.array([2, 0]),
        ),
        (gymnax.Box(-1, 1, (2,), int), MultiDiscrete((3, 3), INT, (2,)), [0, 2], np.array([-1, 1])),
        (gymnax.Box(0, 1, (2,), bool), MultiDiscrete((2, 2), INT, (2,)), [1, 0], np.bool([1, 0])),
        (
            gymnax.Dict({"turn": gymnax.Discrete(3), "go": gymnax.Tuple([gymnax.Discrete(2)] * 2)}),
            MultiDiscrete((2, 2, 3), INT, (3,)),
            [1, 0, 2],
            {"go": (1, 0), "turn": 2},
        ),
        (
            gymnax.Tuple([gymnax.Box(0, 4, ()), gymnax.Box(np.array([1, 10]), 20, (2,))]),
            Box((3,), FLOAT),
            [0.5, -1.0, 7.0],
            (3.0, np.array([1.0, 20.0])),
        ),
    ],
)
def test_a_sample_becomes_an_action_in_the_declared_form(declared, seen, sample, action):
    env = adapted(declared)
    assert env.actions == seen
    found = jax.jit(env.to_action)(np.array(sample), env.params(None))
    expected = jax.device_put(action)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), found, expected)


IMAGE = np.zeros((2, 2), np.uint8)


@pytest.mark.parametrize(
    ("obs", "declared", "seen"),
    [
        (IMAGE, None, Box((2, 2), BYTE, 255)),
        (IMAGE, gymnax.Box(0, 10, (2, 2), BYTE), Box((2, 2), BYTE, 10)),
        (IMAGE > 0, None, Box((2, 2), BOOL, 1)),
        (IMAGE / 1, gymnax.Box(0, 1, (2, 2)), Box((2, 2), FLOAT, 1)),
        (IMAGE / 1, gymnax.Box(0, 255, (2, 2)), Box((2, 2), FLOAT)),
        (np.zeros(2), gymnax.Box(0, 1, (2,)), Box((2,), FLOAT)),
        (np.zeros(2, int), gym.MultiDiscrete([3, 4]), MultiDiscrete((3, 4), INT, (2,))),
        (np.zeros(2, int), gym.MultiBinary(2), Box((2,), INT, 1)),
        (0, gym.Discrete(3, start=1), Discrete(4, INT)),
        (0, gym.Discrete(3, start=-1), Box((), INT)),
    ],
)
def test_images_and_categories_are_told_from_numbers(obs, declared, seen):
    assert adapted(obs=obs, observations=declared).observations == seen


class View(NamedTuple):
    where: list
    action_mask: np.ndarray


def test_a_nested_observation_is_plain_and_its_mask_is_bool():
    obs = View([1, np.ones(3)], np.array([0.0, 1.0]))
    env = adapted(obs=obs, observations={"where": (gymnax.Discrete(5), gymnax.Box(0, 9, (3,)))})
    assert as_tree(env.observations) == {
        "where": (Discrete(5, INT), Box((3,), FLOAT)),
        "action_mask": Box((2,), BOOL, 1),
    }
    assert env.reset(jax.random.key(0), env.params(None)).obs["action_mask"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("actions", "obs", "message"),
    [
        ((gymnax.Discrete(2), gymnax.Box(0, 1, ())), 0.0, "mixes discrete and continuous"),
        (gymnax.Box(0, jnp.inf, (2,), int), 0.0, "integers from 0 to inf"),
        (gym.Text(4), 0.0, "actions is an unsupported Text"),
        (0, 0.0, "size of actions must be a whole number of at least 1"),
        (3, {"action_mask": np.ones(2)}, r"mask has shape \(2,\), but its actions need \(3,\)"),
        ([2, 3], {"action_mask": np.ones((3, 2))}, r"need \(5,\) or \(2, 3\)"),
        (gymnax.Box(0, 1, ()), {"action_mask": np.ones(2)}, "its actions are continuous"),
        (2, {"task": "go"}, r"observation\['task'\] is a str"),
    ],
)
def test_unusable_spaces_are_refused_with_the_cause(actions, obs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        adapted(actions, obs)
