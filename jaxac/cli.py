"""The `jaxac` command. Its flags are the agents' settings."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxac import checks
from jaxac.agents import AGENTS, Agent
from jaxac.evaluation import evaluate
from jaxac.host.devices import use_cpu_cores
from jaxac.host.fit import DivergenceError, fit

_BAD_INPUT, _DIVERGED, _INTERRUPTED = 2, 1, 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments, leftover = _parser().parse_known_args(argv)
    try:
        return _train(leftover, **vars(arguments))
    except DivergenceError as error:
        return _fail(error, _DIVERGED)
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)


def _train(
    leftover: list[str],
    algorithm: str,
    env: str,
    seed: int,
    episodes: int,
    greedy: bool,
    progress: bool,
    **settings: Any,
) -> int:
    if "JAX_NUM_CPU_DEVICES" not in os.environ:
        use_cpu_cores()
    try:
        if leftover:
            flags = [*AGENTS[algorithm].settings(), "seed", "episodes", "greedy", "no-progress"]
            raise ValueError(checks.unknown("flag", leftover[0].split("=")[0], map(_flag, flags)))
        if not 0 <= seed < 2**32:
            raise ValueError(f"--seed must be from 0 to {2**32 - 1}, not {seed}")
        episodes = checks.count("--episodes", episodes)
        agent = AGENTS[algorithm].create(env, **settings)
    except (TypeError, ValueError) as error:
        return _fail(error, _BAD_INPUT)

    key = jax.random.key(seed)
    state, _ = fit(agent, key, progress=progress)
    unused_key = jax.random.split(key, 3)[-1]  # training takes the first two
    returns, lengths = map(np.asarray, evaluate(agent, state, unused_key, episodes, greedy))
    print(
        f"mean return {returns.mean():.2f} (deviation {returns.std():.2f}, "
        f"mean length {lengths.mean():.1f}, {episodes} episodes)"
    )
    return 0


def _fail(reason: object, status: int) -> int:
    print(f"jaxac: {reason}", file=sys.stderr)
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("jaxac", description="Actor-critic agents on JAX.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    train = commands.add_parser("train", help="train an agent, then evaluate it")
    algorithms = train.add_subparsers(required=True, dest="algorithm")
    for name, kind in AGENTS.items():
        summary = (kind.__doc__ or "").splitlines()[0]
        one = algorithms.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        one.add_argument("env", help="a gymnax name, such as CartPole-v1")
        one.add_argument("--seed", type=int, default=0, help="of the run (default: 0)")
        one.add_argument("--episodes", type=number, default=128, help="to evaluate (default: 128)")
        one.add_argument("--greedy", action="store_true", help="evaluate the most likely actions")
        one.add_argument(
            "--no-progress", dest="progress", action="store_false", help="hide the bar"
        )
        _add_settings(one, kind)
    return parser


def _add_settings(parser: argparse.ArgumentParser, kind: type[Agent]) -> None:
    group = parser.add_argument_group("settings", argument_default=argparse.SUPPRESS)
    defaults = kind.default_settings()
    for name, field in kind.settings().items():
        parse, help = (
            field.metadata["parse"],
            f"{field.metadata['help']} (default: {defaults[name]})",
        )
        if parse is bool:
            group.add_argument(_flag(name), action=argparse.BooleanOptionalAction, help=help)
        else:
            group.add_argument(
                _flag(name),
                type=number if parse is float else parse,
                nargs="*" if isinstance(defaults[name], tuple) else None,
                metavar="N" if parse is float else "NAME",
                help=help,
            )


def _flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def number(text: str) -> float:
    """Reads `1e6` and `1_000_000` too. argparse shows this function's name in its errors."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
