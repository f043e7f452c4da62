"""What the suites' adapters share."""

from typing import Any

import jax

from jaxac.envs.dynamics import altered
from jaxac.envs.time_limit import TimeLimited


class Suite(TimeLimited):
    def __init__(self, source: Any) -> None:
        self.source, self.name = source, type(source).__name__
        # Tracing a simulator takes seconds, and an agent needs it several times.
        self.reset, self.step = jax.jit(self.reset), jax.jit(self.step)  # type: ignore[method-assign]


def layers(env: Any, inner: str) -> list[Any]:
    """`env` and all that it wraps, where each wrapper keeps the next in the attribute `inner`."""
    return [env, *layers(vars(env)[inner], inner)] if inner in vars(env) else [env]


def without(kinds: tuple[type, ...], env: Any, inner: str, **attributes: Any) -> Any:
    """A copy without those kinds of wrapper, and with `attributes` on the innermost environment."""
    *wrappers, env = layers(env, inner)
    env = altered(env, **attributes) if attributes else env
    for wrapper in reversed(wrappers):
        env = env if isinstance(wrapper, kinds) else altered(wrapper, **{inner: env})
    return env
