"""Pgx's games for one player."""

from typing import Any

import jax
import pgx

from jaxac.envs.spaces import MASK
from jaxac.envs.suites.base import Suite
from jaxac.envs.time_limit import Outcome
from jaxac.types import Array, Key, PyTree

REFUSED = [task for task in pgx.available_envs() if not task.startswith(("2048", "minatar"))]


def names() -> list[str]:
    return [task for task in pgx.available_envs() if task not in REFUSED]


def load(task: str) -> Suite:
    return Pgx(pgx.make(task))


def adapt(source: Any, params: PyTree) -> Suite | None:
    return Pgx(source) if isinstance(source, pgx.Env) else None


class Pgx(Suite):
    def __init__(self, source: Any) -> None:
        if source.num_players != 1:
            raise ValueError(
                f"pgx's {source.id} has {source.num_players} players, and jaxac trains one; "
                f"choose from {', '.join(names())}"
            )
        super().__init__(source)

    def begin(self, key: Key, params: PyTree) -> tuple[PyTree, PyTree]:
        state = self.source.init(key)
        return _observation(state), state

    def advance(self, key: Key, state: PyTree, action: Array, params: PyTree) -> Outcome:
        state = self.source.step(state, action, key)
        return Outcome(_observation(state), state, state.rewards, state.terminated, state.truncated)

    def action_space(self, params: PyTree) -> int:
        return jax.eval_shape(self.source.init, jax.random.key(0)).legal_action_mask.size


def _observation(state: Any) -> dict[str, Array]:
    return {"board": state.observation, MASK: state.legal_action_mask}
