"""One progress bar for a whole call, however many runs it has."""

import warnings

import numpy as np

from jaxac.agents import Agent


class Progress:
    def __init__(self, agent: Agent, total_steps: int, show: bool) -> None:
        with warnings.catch_warnings():
            # In a notebook without ipywidgets, tqdm warns and then draws a good text bar.
            warnings.filterwarnings("ignore", "IProgress not found")
            from tqdm.auto import tqdm
        self._has_trained = False
        self._bar = tqdm(
            total=total_steps,
            desc=f"{type(agent).__name__} on {agent.env.name}",
            unit=" steps",
            unit_scale=True,
            disable=not show,
            bar_format="{l_bar}{bar}| {n_fmt}{postfix}, {rate_fmt}, {remaining} left",
        )

    def skip(self, steps: int) -> None:
        """Counts steps from before a resume. The rate leaves out them and the first compiling."""
        bar = self._bar
        if bar.disable:
            return
        done, skipped = bar.n + steps, bar.initial + steps
        if not self._has_trained:
            bar.reset()
        bar.n, bar.last_print_n, bar.initial = done, done, skipped
        bar.refresh()

    def advance(self, steps: int, returns: np.ndarray) -> None:
        self._has_trained = True
        if np.isfinite(returns).any():
            mean = returns[np.isfinite(returns)].mean()
            self._bar.set_postfix_str(f"return {mean:.4g}", refresh=False)
        self._bar.update(steps)

    def close(self) -> None:
        self._bar.close()
