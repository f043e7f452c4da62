"""The options of each command, apart from the agents' settings."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, get_origin


class Option(NamedTuple):
    parse: Callable[[str], Any]  # `bool` for a switch
    help: str
    default: Any = None


class Command(NamedTuple):
    help: str
    options: Mapping[str, Option]


def number(text: str) -> float | None:
    """Reads `1e6`, `1_000_000` and `none`. argparse shows this function's name in its errors."""
    if text.lower() == "none":
        return None
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def is_list(setting: dataclasses.Field[Any]) -> bool:
    return get_origin(setting.type) is tuple


def path(text: str) -> str:
    return text


_SEED = {"seed": Option(number, "of the random numbers", 0)}
_EVALUATION = {
    "episodes": Option(number, "to evaluate", 128),
    "greedy": Option(bool, "evaluate the most likely actions", False),
}
_SAVED = {
    "best": Option(bool, "take the best state, not the last", False),
    "run": Option(number, "the number of one run in a sweep's folder"),
}
_METRIC = {"metric": Option(str, "a column of metrics.csv", "episode_return")}
_TRAINING = {
    **_SEED,
    "out": Option(path, "a run folder; the same command goes on from its last checkpoint"),
    "checkpoint_seconds": Option(number, "wall-clock time between checkpoints", 60),
    "start_from": Option(path, "a run folder whose networks this run starts with"),
    "eval_every": Option(number, "steps between evaluations during training"),
    "eval_episodes": Option(number, "in each of those; 32 if not given"),
    "eval_greedy": Option(bool, "they take the most likely actions", False),
    "tensorboard": Option(bool, "log to the run folder for TensorBoard", False),
    "progress": Option(bool, "show the bar", True),
    "distributed": Option(bool, "join other hosts, by jax.distributed.initialize()", False),
}

COMMANDS = {
    "train": Command(
        "train an agent, then evaluate it",
        {**_TRAINING, "target_return": Option(number, "stop at this mean return"), **_EVALUATION},
    ),
    "sweep": Command(
        "train a grid of settings times seeds, then print a table",
        {**_TRAINING, "seeds": Option(number, "runs of each setting", 1), **_METRIC},
    ),
    "eval": Command(
        "evaluate a saved run",
        {**_SAVED, **_SEED, **_EVALUATION, "gif": Option(path, "also draw one episode there")},
    ),
    "plot": Command(
        "draw the learning curves of run folders",
        {
            "out": Option(path, "a PNG, SVG or PDF file to write", "plot.png"),
            **_METRIC,
            "heat_map": Option(bool, "draw a sweep's final scores instead", False),
        },
    ),
    "export": Command(
        "write a saved policy as a file for jax.export",
        {
            "out": Option(path, "the file to write", "policy.jaxexport"),
            **_SAVED,
            "greedy": Option(bool, "take the most likely action, and so need no key", True),
            "batched": Option(bool, "take any number of observations at once", False),
        },
    ),
    "envs": Command("list the environments that have a name, or those of one suite", {}),
}
