"""Tabular tasks with gymnax's interface. Importing this module starts JAX's backend.

The named ones are examples from Sutton and Barto, Reinforcement Learning (2018).
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from numpy.typing import ArrayLike

from jaxac import checks
from jaxac.types import Array, Key

# Up, right, down and left, as changes of row and column.
_MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))


@struct.dataclass
class MDPState:
    time: Array
    position: Array


@struct.dataclass
class MDPParams:
    transitions: Array  # [state, action, next state]
    rewards: Array  # [state, action, next state]
    start: Array  # [state]
    terminal: Array  # [state]
    observations: Array  # [state]
    max_steps_in_episode: int


class TabularMDP(environment.Environment):
    """A Markov decision process from arrays, which become its `env_params`.

    transitions: probabilities, as [state, action, next state]
    rewards: as [state, action] or [state, action, next state]
    start: the first state, or probabilities over states
    terminal: the states that end an episode on arrival, by number or as a mask
    observations: what the agent sees in each state; by default, the state's number
    """

    def __init__(
        self,
        transitions: ArrayLike,
        rewards: ArrayLike,
        start: ArrayLike = 0,
        terminal: ArrayLike = (),
        observations: ArrayLike | None = None,
        max_steps_in_episode: int = 100,
        name: str = "TabularMDP",
    ) -> None:
        self._name = name
        self._params = _checked(
            MDPParams(transitions, rewards, start, terminal, observations, max_steps_in_episode)  # type: ignore[arg-type]
        )
        self._num_observations = int(np.max(self._params.observations)) + 1

    def checked(self, params: MDPParams) -> MDPParams:
        """Changed parameters, in any form that the constructor takes."""
        params = _checked(params)
        if params.transitions.shape != self._params.transitions.shape:
            raise ValueError(f"transitions must keep the shape {self._params.transitions.shape}")
        if np.max(params.observations) >= self._num_observations:
            raise ValueError(f"observations must stay below {self._num_observations}")
        return params

    @property
    def name(self) -> str:
        return self._name

    @property
    def default_params(self) -> MDPParams:
        return self._params

    @property
    def num_actions(self) -> int:
        return self._params.transitions.shape[1]

    def reset_env(self, key: Key, params: MDPParams) -> tuple[Array, MDPState]:
        state = MDPState(jnp.int32(0), _draw(key, params.start))
        return self.get_obs(state, params), state

    def step_env(
        self, key: Key, state: MDPState, action: Array, params: MDPParams
    ) -> tuple[Array, MDPState, Array, Array, dict[str, Any]]:
        after = MDPState(state.time + 1, _draw(key, params.transitions[state.position, action]))
        reward = params.rewards[state.position, action, after.position]
        return self.get_obs(after, params), after, reward, self.is_terminated(after, params), {}

    def get_obs(self, state: MDPState, params: MDPParams, key: Key | None = None) -> Array:
        return params.observations[state.position]

    def is_terminated(self, state: MDPState, params: MDPParams) -> Array:
        return params.terminal[state.position]

    def observation_space(self, params: MDPParams | None = None) -> Any:
        return spaces.Discrete(self._num_observations)

    def action_space(self, params: MDPParams | None = None) -> Any:
        return spaces.Discrete(self.num_actions)


def follows_its_arrays(env: Any) -> bool:
    """Whether `env` is a `TabularMDP` whose dynamics no subclass or wrapper has changed."""
    methods = "step", "reset", "step_env", "reset_env", "get_obs", "is_terminated", "is_truncated"
    return all(getattr(type(env), name, None) is getattr(TabularMDP, name) for name in methods)


def _checked(given: MDPParams) -> MDPParams:
    transitions, rewards = (np.array(x, np.float64) for x in (given.transitions, given.rewards))
    shape = transitions.shape
    if len(shape) != 3 or shape[0] != shape[2]:
        raise ValueError(f"transitions must be [state, action, next state], not {shape}")
    if rewards.shape not in (shape, shape[:2]):
        raise ValueError(f"rewards must have shape {shape[:2]} or {shape}, not {rewards.shape}")
    states = np.arange(shape[0])

    terminal = np.asarray(given.terminal)
    if terminal.dtype != bool and np.isin(terminal, states).all():
        terminal = np.isin(states, terminal)
    if terminal.dtype != bool or terminal.shape != states.shape:
        raise ValueError("terminal must list numbers of states, or be one bool for each state")

    start = np.array(
        states == given.start if np.ndim(given.start) == 0 else given.start, np.float64
    )
    if start.shape != states.shape or not _sums_to_one(start) or start[terminal].any():
        raise ValueError("start must be a state that is not terminal, or probabilities of those")

    # Nothing follows a terminal state, so its rows may hold anything.
    rewards = np.broadcast_to(rewards.reshape(*shape[:2], -1), shape).copy()
    transitions[terminal], rewards[terminal] = 1 / len(states), 0
    if not _sums_to_one(transitions):
        raise ValueError("transitions must be probabilities that sum to 1 over the next states")
    if not np.isfinite(rewards).all():
        raise ValueError("rewards must be finite")

    seen = np.asarray(states if given.observations is None else given.observations)
    if seen.shape != states.shape or seen.dtype.kind not in "iu" or seen.min() < 0:
        raise ValueError(f"observations must be {len(states)} integers from 0 up")

    return MDPParams(
        jnp.asarray(transitions / transitions.sum(-1, keepdims=True), jnp.float32),
        jnp.asarray(rewards, jnp.float32),
        jnp.asarray(start / start.sum(), jnp.float32),
        jnp.asarray(terminal),
        jnp.asarray(seen, jnp.int32),
        checks.count("max_steps_in_episode", given.max_steps_in_episode),
    )


def _sums_to_one(probabilities: np.ndarray) -> bool:
    return bool((probabilities >= 0).all() and np.allclose(probabilities.sum(-1), 1, atol=1e-4))


def _draw(key: Key, probabilities: Array) -> Array:
    return jax.random.choice(key, len(probabilities), p=probabilities).astype(jnp.int32)


def short_corridor(name: str) -> TabularMDP:
    """Example 13.1. The actions are right and left, swapped in the middle. States look alike."""
    successors = [[1, 0], [0, 2], [3, 1], [3, 3]]
    return TabularMDP(np.eye(4)[successors], -np.ones((4, 2)), 0, [3], [0] * 4, 1000, name)


def random_walk(name: str) -> TabularMDP:
    """Example 6.2. States 1 to 5 lie between two ends; the right one pays 1. It has one action."""
    transitions = (np.eye(7, k=1) + np.eye(7, k=-1))[:, None] / 2
    rewards = np.broadcast_to(np.eye(7)[6], transitions.shape)
    return TabularMDP(transitions, rewards, 3, [0, 6], None, 1000, name)


def gridworld(name: str) -> TabularMDP:
    """Example 3.5. It never terminates, and starts anywhere."""
    successors = _grid_successors(5, 5)
    rewards = np.where(successors == np.arange(25)[:, None], -1.0, 0.0)
    for special, destination, reward in [(1, 21, 10), (3, 13, 5)]:
        successors[special], rewards[special] = destination, reward
    return TabularMDP(np.eye(25)[successors], rewards, np.full(25, 1 / 25), (), None, 200, name)


def cliff_walking(name: str) -> TabularMDP:
    """Example 6.6. A step costs 1; a fall costs 100 and leads back to the start."""
    start, goal = 36, 47
    successors = _grid_successors(4, 12)
    falls = (start < successors) & (successors < goal)
    transitions = np.eye(48)[np.where(falls, start, successors)]
    return TabularMDP(transitions, np.where(falls, -100, -1), start, [goal], None, 500, name)


def _grid_successors(rows: int, columns: int) -> np.ndarray:
    """[state, action], with the states numbered row by row. A move off the grid stays put."""
    cells = np.array(list(itertools.product(range(rows), range(columns))))
    moved = np.clip(cells[:, None] + _MOVES, 0, (rows - 1, columns - 1))
    return moved @ (columns, 1)


TASKS = {
    "ShortCorridor-textbook": short_corridor,
    "RandomWalk-textbook": random_walk,
    "Gridworld-textbook": gridworld,
    "CliffWalking-textbook": cliff_walking,
}
