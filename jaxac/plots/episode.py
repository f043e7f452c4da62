"""An episode as a GIF, drawn by the environment or by gymnax."""

from collections.abc import Iterator
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from jaxac import checks
from jaxac.agents import Agent, State
from jaxac.envs.gymnax_style import is_gymnax_style
from jaxac.envs.time_limit import Timed
from jaxac.envs.varied import unwrapped
from jaxac.evaluation import Episode
from jaxac.storage.files import PathLike, output_file
from jaxac.types import Key, PyTree

_FRAME_MILLISECONDS = 50
_DOTS_PER_INCH = 64

_step = jax.jit(Episode.step, static_argnames="greedy")


def episode_gif(
    agent: Agent, state: State, key: Key, path: PathLike, greedy: bool = False, max_steps: int = 500
) -> None:
    """Plays one episode, or its first `max_steps`.

    The environment's `render(state, params)` may give RGB bytes, a figure, or a figure and its
    axes. Without one, gymnax draws its own classic control and MinAtar tasks.
    """
    agent.check_state(state, "params")
    key, max_steps = checks.random_key(key), checks.count("max_steps", max_steps)
    states = list(_env_states(agent, state, key, checks.flag("greedy", greedy), max_steps))
    first = agent.env.draw(states[0], agent.env_params)
    if first is None:
        frames = _drawn_by_gymnax(agent, states)
    else:
        others = (agent.env.draw(env_state, agent.env_params) for env_state in states[1:])
        frames = [_as_image(first), *map(_as_image, others)]
    with output_file(path) as draft:
        frames[0].save(
            draft,
            "GIF",
            append_images=frames[1:],
            duration=_FRAME_MILLISECONDS,
            loop=0,
            save_all=True,
        )


def _env_states(
    agent: Agent, state: State, key: Key, greedy: bool, max_steps: int
) -> Iterator[PyTree]:
    episode = Episode.start(agent, key)
    while not episode.done and episode.length < max_steps:
        yield episode.now.state
        episode = _step(episode, agent, state, greedy)


def _drawn_by_gymnax(agent: Agent, states: list[PyTree]) -> list[Image.Image]:
    from gymnasium.error import DependencyNotInstalled
    from gymnax.visualize import Visualizer

    refusal = ValueError(f"{agent.env.name} has no render method, and gymnax cannot draw it")
    if not is_gymnax_style(agent.env.source) or not hasattr(agent.env.source, "name"):
        raise refusal
    own, params = zip(*(unwrapped(agent.env, x, agent.env_params) for x in states), strict=True)
    states = [state.inner if isinstance(state, Timed) else state for state in own]
    visualizer = Visualizer(agent.env.source, params[0], states)
    try:
        visualizer.init()
        if not hasattr(visualizer, "im"):
            raise refusal
        frames = []
        for number in range(len(states)):
            visualizer.update(number)
            frames.append(_snapshot(visualizer.fig))
        return frames
    except DependencyNotInstalled as error:
        raise ImportError(
            f'{agent.env.name} needs an extra: pip install "jaxac[render]"'
        ) from error
    finally:
        plt.close(visualizer.fig)


def _as_image(drawing: Any) -> Image.Image:
    drawing = drawing[0] if isinstance(drawing, tuple) else drawing
    if isinstance(drawing, Figure):
        plt.close(drawing)
        return _snapshot(drawing)
    return Image.fromarray(np.asarray(drawing))


def _snapshot(figure: Figure) -> Image.Image:
    figure.set_dpi(_DOTS_PER_INCH)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
