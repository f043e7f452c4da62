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
    terminal: the states that end an episode on arrival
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
        transitions, rewards = np.asarray(transitions, np.float32), np.asarray(rewards, np.float32)
        shape = transitions.shape
        if len(shape) != 3 or shape[0] != shape[2]:
            raise ValueError(f"transitions must be [state, action, next state], not {shape}")
        if rewards.shape not in (shape, shape[:2]):
            raise ValueError(f"rewards must have shape {shape[:2]} or {shape}, not {rewards.shape}")
        states = np.arange(shape[0])
        terminal, seen = (
            np.asarray(terminal),
            np.asarray(states if observations is None else observations),
        )
        if terminal.dtype == bool or not np.isin(terminal, states).all():
            raise ValueError(f"terminal must list numbers of states, not {terminal}")
        if seen.shape != states.shape or seen.dtype.kind != "i" or seen.min() < 0:
            raise ValueError(f"observations must be {len(states)} integers from 0 up")
        is_terminal = np.isin(states, terminal)
        start = np.asarray(states == start if np.ndim(start) == 0 else start, np.float32)
        if start.shape != states.shape or not _sums_to_one(start) or start[is_terminal].any():
            raise ValueError(
                "start must be a state that is not terminal, or probabilities of those"
            )
        if not _sums_to_one(transitions[~is_terminal]):
            raise ValueError("transitions must be probabilities that sum to 1 over the next states")

        self._name, self._num_observations = name, int(seen.max()) + 1
        self._params = MDPParams(
            jnp.asarray(transitions),
            jnp.broadcast_to(rewards.reshape(*shape[:2], -1), shape),
            jnp.asarray(start),
            jnp.asarray(is_terminal),
            jnp.asarray(seen, jnp.int32),
            checks.count("max_steps_in_episode", max_steps_in_episode),
        )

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
