"""What the rest of jaxac asks of an environment."""

from typing import Any, NamedTuple, Protocol

from jaxac.envs.spaces import Simple, Space
from jaxac.types import Array, Key, PyTree


class Start(NamedTuple):
    """Where an environment stands before a step."""

    obs: PyTree  # as `observations` says: an array, or dicts and tuples of them
    state: PyTree


class Timestep(NamedTuple):
    obs: PyTree  # before any reset
    state: PyTree
    reward: Array
    terminated: Array
    truncated: Array
    info: dict[str, Any]
    # From an environment that resets itself, where to go on from. Otherwise the caller resets.
    restart: Start | None

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated


class Env(Protocol):
    """One unbatched environment. It is static in an agent, so equal ones share compiled code."""

    @property
    def name(self) -> str: ...

    @property
    def observations(self) -> Space: ...

    @property
    def actions(self) -> Simple: ...

    @property
    def finite_horizon(self) -> bool:
        """Whether the time limit is part of the task, so that nothing follows it."""

    @property
    def source(self) -> Any:
        """The suite's own object."""

    def time_limit(self, params: PyTree) -> float | None:
        """The most steps in an episode. None if there is no limit, or it is traced."""

    def params(self, given: PyTree, current: PyTree = None) -> PyTree:
        """Parameters ready to trace: the suite's own, or a dict of changes to `current`."""

    def reset(self, key: Key, params: PyTree) -> Start: ...

    def step(self, key: Key, state: PyTree, action: PyTree, params: PyTree) -> Timestep: ...

    def to_action(self, sample: Array, params: PyTree) -> PyTree:
        """The action for one sample from a policy.

        That is an index, a flat vector of indices, or a flat vector around [−1, 1].
        """

    def draw(self, state: PyTree, params: PyTree) -> Any:
        """RGB bytes, a figure, or a figure and its axes. None if it cannot draw itself."""
