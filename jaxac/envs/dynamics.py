"""What one kind of environment must say about itself, for `Adapter` to make an `Env` of it."""

import inspect
from collections.abc import Callable, Hashable
from typing import Any

from jaxac.envs.contract import Timestep
from jaxac.envs.params import complete
from jaxac.types import Key, PyTree


class Dynamics:
    """It may return any dtypes, and declare its spaces in any form that `declared.read` takes."""

    source: Any  # the user's or the suite's own object
    name: str
    default_params: PyTree = None
    finite_horizon = False
    # What decides the compiled code, apart from the source and the spaces.
    variant: Hashable = None
    # What `check_env` should tell the user about how jaxac reads this environment.
    caveat: str | None = None

    def reset(self, key: Key, params: PyTree) -> tuple[PyTree, PyTree]:
        """The first observation and state."""
        raise NotImplementedError

    def step(self, key: Key, state: PyTree, action: PyTree, params: PyTree) -> Timestep:
        raise NotImplementedError

    def action_space(self, params: PyTree) -> Any:
        raise NotImplementedError

    def observation_space(self, params: PyTree) -> Any:
        """None leaves it to be inferred from an observation."""

    def time_limit(self, params: PyTree) -> float | None:
        """As in `Env`."""

    def whole_params(self, given: PyTree, current: PyTree = None) -> PyTree:
        return complete(self.default_params, given, current)

    def for_user(self, params: PyTree) -> PyTree:
        """Whole parameters, as the kind of object that the user knows them by."""
        return params

    def draw(self, state: PyTree, params: PyTree) -> Any:
        """RGB bytes, a figure, or a figure and its axes. None if it cannot draw itself."""


def call(function: Callable[..., Any], *args: Any, params: PyTree) -> Any:
    """Users' functions may take `params` last, or do without."""

    def accepts(*args: Any) -> bool:
        try:
            inspect.signature(function).bind(*args)
        except TypeError:
            return False
        return True

    does_without = accepts(*args) and (params is None or not accepts(*args, params))
    return function(*args) if does_without else function(*args, params)


def unpacked(name: str, result: Any, form: str, *lengths: int) -> tuple[Any, ...]:
    """`result`, which the function `name` should have returned as the tuple `form`."""
    if isinstance(result, tuple | list) and len(result) in lengths:
        return tuple(result)
    found = f"{len(result)} values" if isinstance(result, tuple | list) else "one value"
    raise TypeError(f"{name} must return {form}, not {found}")
