"""What the suites' adapters share."""

from typing import Any

import jax

from jaxac.envs.time_limit import TimeLimited


class Suite(TimeLimited):
    def __init__(self, source: Any) -> None:
        self.source, self.name = source, type(source).__name__
        # Tracing a simulator takes seconds, and an agent needs it several times.
        self.reset, self.step = jax.jit(self.reset), jax.jit(self.step)  # type: ignore[method-assign]
