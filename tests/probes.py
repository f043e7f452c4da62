"""Tiny environments with known answers, written as a user of gymnax would write them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces

import jaxac
from jaxac.envs.textbook import TabularMDP
from jaxac.gpu import tactics

ON_GPU = tactics.is_present()
# Of a kernel beside plain code. A GPU multiplies in TensorFloat-32, with ten bits of each operand.
KERNEL_TOLERANCE = 1e-2 if ON_GPU else 1e-4
RAW = {"normalize_observations": False, "normalize_rewards": False}


@struct.dataclass
class State(environment.EnvState):
    x: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
    max_steps_in_episode: int = 5
    terminate_at: int = 1_000_000
    reward: float = 1.0


class Probe(environment.Environment):
    """Shows its time and a number drawn at reset, and always pays `reward`."""

    default_params = Params()

    def reset_env(self, key, params):
        state = State(time=0, x=jax.random.uniform(key))
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        reward = self.reward(state, action, params)
        state = state.replace(time=state.time + 1)
        info = {"action": action, "lucky": state.x < 0.25}
        return self.get_obs(state), state, reward, state.time >= params.terminate_at, info

    def reward(self, state, action, params):
        return params.reward

    def get_obs(self, state, params=None, key=None):
        return jnp.array([state.time, state.x], jnp.float32)

    def observation_space(self, params):
        return spaces.Box(0, jnp.inf, (2,))

    def action_space(self, params):
        return spaces.Discrete(2)


class Timeless(Probe):
    """All states look alike, so V = 1 / (1 − γ) exactly if the time limit bootstraps."""

    def get_obs(self, state, params=None, key=None):
        return jnp.ones(2)


class Aim(Probe):
    """A smooth task: the best action is a linear function of x, inside lopsided bounds.

    The observation is shifted and scaled by `units`.
    """

    default_params = Params(terminate_at=1)
    low, high = np.float32([10, -3]), np.float32([30, -2])

    def __init__(self, units=1.0):
        self.units = units

    def reward(self, state, action, params):
        position = (action - self.low) / (self.high - self.low)
        return -params.reward * jnp.square(position - jnp.array([state.x, 1 - state.x])).sum()

    def get_obs(self, state, params=None, key=None):
        return self.units * jnp.array([1.0, 5 + state.x])

    def action_space(self, params):
        return spaces.Box(self.low, self.high, (2,))


class Corridor(Probe):
    """Pays only at its far end, twelve steps to the right. The position is `Discrete`."""

    default_params = Params(max_steps_in_episode=60)

    def reset_env(self, key, params):
        return jnp.int32(0), State(time=0, x=jnp.int32(0))

    def step_env(self, key, state, action, params):
        x = jnp.maximum(state.x + 2 * action - 1, 0)
        return x, State(time=state.time + 1, x=x), params.reward * (x == 12), x == 12, {}

    def observation_space(self, params):
        return spaces.Discrete(13)


class Faulty(Probe):
    """Pays NaN from step `terminate_at` on, and never ends."""

    default_params = Params(max_steps_in_episode=1_000_000)

    def step_env(self, key, state, action, params):
        obs, state, reward, is_broken, info = super().step_env(key, state, action, params)
        return obs, state, jnp.where(is_broken, jnp.nan, reward), False, info


class Quiz(Probe):
    """Shows a cue at first, and two steps later pays for the action that it named, 0 or 1.

    One of the actions 2 and 3 is forbidden, in turns. To take it would pay most of all.
    """

    default_params = Params(terminate_at=3)

    def reward(self, state, action, params):
        is_right = (state.time == 2) & (action == (state.x > 0.5))
        return params.reward * is_right + 100 * ~self.get_obs(state)["action_mask"][action]

    def get_obs(self, state, params=None, key=None):
        answer = (state.x > 0.5).astype(int)
        return {
            "cue": 50 + (state.time == 0) * jax.nn.one_hot(answer, 2),
            "time": jnp.int32(state.time),
            "action_mask": jnp.arange(4) != 2 + state.time % 2,
            "privileged_answer": jnp.float32(answer)[None],
        }

    def observation_space(self, params):
        return spaces.Dict(
            {
                "cue": spaces.Box(50, 51, (2,)),
                "time": spaces.Discrete(4),
                "action_mask": spaces.Box(0, 1, (4,), bool),
                "privileged_answer": spaces.Box(0, 1, (1,)),
            }
        )

    def action_space(self, params):
        return spaces.Discrete(4)


PROBE, TIMELESS, AIM, FAULTY, QUIZ = Probe(), Timeless(), Aim(), Faulty(), Quiz()


def tiny(env=PROBE, make=jaxac.ppo, **settings):
    """An agent that is quick to compile and run: by default, 6 updates of 32 steps."""
    shape = {"num_envs": 4, "hidden": (8,), "total_steps": 192, "tuned": False}
    if make in (jaxac.ppo, jaxac.a2c):
        shape["rollout_length"] = 8
    return make(env, **shape | settings)


def as_numpy(tree):
    def convert(leaf):
        is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf)

    return jax.tree.map(convert, tree)


def assert_same_bits(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, as_numpy(actual), as_numpy(expected))


def assert_close(actual, expected, tolerance=1e-4):
    def compare(a, b):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)

    jax.tree.map(compare, as_numpy(actual), as_numpy(expected))


def pick(tree, *index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def next_batch(agent, state):
    """The rollout that the next update of `state` learns from."""
    return agent.collect(state, jax.random.split(jax.random.fold_in(state.key, state.update))[0])[1]


def with_table(state, actor, critic=None):
    """The state of a tabular agent, with these logits and values."""
    tables = {"actor": actor} if critic is None else {"actor": actor, "critic": np.c_[critic]}
    params = {name: {"body": {"weights": jnp.array(x, jnp.float32)}} for name, x in tables.items()}
    return state.replace(params=state.params | params)


def random_mdp(seed):
    """Four states, of which the last is terminal, two actions, and a limit of six steps."""
    random = np.random.default_rng(seed)
    transitions, rewards = random.dirichlet(np.ones(4), (4, 2)), 1 + random.normal(size=(4, 2, 4))
    return TabularMDP(transitions, rewards, [0.5, 0.3, 0.2, 0], [3], max_steps_in_episode=6)


def assert_near_in_norm(actual, expected, tolerance):
    def compare(path, a, b):
        error = np.linalg.norm(np.subtract(a, b, dtype=float))
        assert error <= tolerance * np.linalg.norm(b.astype(float)), jax.tree_util.keystr(path)

    jax.tree.map_with_path(compare, as_numpy(actual), as_numpy(expected))


def on_cpu(function, *args):
    with jax.default_device(jax.devices("cpu")[0]):
        return function(*jax.device_put(args, jax.devices("cpu")[0]))


def gpu_only(*values):
    """A case that is too slow to interpret."""
    return pytest.param(*values, marks=pytest.mark.skipif(not ON_GPU, reason="needs a GPU"))


def slow(*values):
    """A further case, which the usual run leaves out."""
    return pytest.param(*values, marks=pytest.mark.slow)
