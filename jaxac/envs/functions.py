"""An environment from two plain functions."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from jaxac import checks
from jaxac.envs import declared
from jaxac.envs.dynamics import call, unpacked
from jaxac.envs.params import entries
from jaxac.envs.time_limit import LIMIT, Outcome, TimeLimited
from jaxac.types import Key, PyTree


def from_functions(
    reset: Callable[..., Any],
    step: Callable[..., Any],
    actions: Any,
    *,
    observations: Any = None,
    params: PyTree = None,
    max_steps_in_episode: int | None = None,
    name: str = "CustomEnv",
) -> "Functions":
    """An environment that any agent takes. Reuse it to reuse compiled code.

    reset: `reset(key)` gives `(obs, state)`
    step: `step(key, state, action)` gives `(obs, state, reward, terminated)`, which `truncated`
        and a dict `info` may follow. It neither resets nor counts steps.
    actions: a number of choices, a list of such numbers, or a gymnax or gymnasium space
    observations: likewise. It is needed only to mark integers as categories.
    params: the default `env_params`: a dict, a NamedTuple or a dataclass. Either function may take
        them as a last argument.
    max_steps_in_episode: a time limit, which `env_params` may change
    """
    for role, function in (("reset", reset), ("step", step)):
        if not callable(function):
            raise TypeError(f"{role} must be a function, not {function!r}")
    known = {} if params is None else entries(params)
    if known is None:
        raise TypeError(f"params must be a dict, a NamedTuple or a dataclass, not {params!r}")
    if LIMIT in known and max_steps_in_episode is not None:
        raise ValueError(f"{LIMIT} is given both as a keyword and in params")
    return Functions(
        checks.text("name", name),
        (reset, step),
        declared.read(actions, "actions"),
        None if observations is None else declared.read(observations, "observations"),
        params,
        checks.optional(checks.count)(LIMIT, max_steps_in_episode),
    )


@dataclasses.dataclass(eq=False, repr=False)
class Functions(TimeLimited):
    name: str
    functions: tuple[Callable[..., Any], Callable[..., Any]]
    actions: PyTree
    observations: PyTree
    own_params: PyTree = None
    default_limit: float | None = None

    def __post_init__(self) -> None:
        self.source = self

    def begin(self, key: Key, params: PyTree) -> tuple[PyTree, PyTree]:
        result = call(self.functions[0], key, params=self.as_own(params))
        return unpacked(f"{self.name}'s reset", result, "(obs, state)", 2)

    def advance(self, key: Key, state: PyTree, action: PyTree, params: PyTree) -> Outcome:
        result = call(self.functions[1], key, state, action, params=self.as_own(params))
        form = "(obs, state, reward, terminated), which truncated and info may follow"
        obs, state, reward, terminated, *rest = unpacked(
            f"{self.name}'s step", result, form, 4, 5, 6
        )
        has_info = len(rest) == 2 or (rest and isinstance(rest[0], Mapping | None))
        info = rest.pop() if has_info else None
        return Outcome(obs, state, reward, terminated, rest[0] if rest else False, info)

    def action_space(self, params: PyTree) -> Any:
        return self.actions

    def observation_space(self, params: PyTree) -> Any:
        return self.observations
