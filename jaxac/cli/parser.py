"""From the words of a command, and its config file, to its options."""

import argparse
import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn

from jaxac.cli import config
from jaxac.cli.options import COMMANDS, Option, is_list, number, path

if TYPE_CHECKING:
    from jaxac.agents import Agent

TRAINING_COMMANDS = ("train", "sweep")
_PLACEHOLDERS: dict[Any, str] = {number: "N", float: "N", path: "PATH"}
_ORDER_HINT = "the algorithm and the environment come first, as in `ppo CartPole-v1`"
_SETTINGS_HINT = "An algorithm's settings are flags too: see `jaxac {} ppo --help`."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see `{self.prog} --help`")


class _Switch(argparse.BooleanOptionalAction):
    """Keeps each use, so that a sweep can try both."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: Any = None) -> None:
        earlier = getattr(namespace, self.dest, [])
        setattr(namespace, self.dest, [*earlier, flag == _flag(self.dest)])


def parse(words: list[str]) -> tuple[str, dict[str, Any]]:
    """The command and its options. `settings` and `env_params` give a list of values for each."""
    command = _top_parser().parse_args(words[:1]).command
    words, parser = words[1:], _command_parser(command)
    from_file: dict[str, Any] = {}
    if command in TRAINING_COMMANDS:
        from_file, words = _split_off_file(words)
        kind = _algorithm(words, from_file)
        if kind is not None:
            _add_settings(parser, kind, command == "sweep")
    namespace, leftover = parser.parse_known_args(words)
    if leftover:
        _refuse(parser, leftover)

    given, declared = vars(namespace), COMMANDS[command].options
    options = {name: option.default for name, option in declared.items()}
    if command == "eval":
        given["env_params"] = config.assignments(given.get("env_params", []))[-1:]
    if command not in TRAINING_COMMANDS:
        return command, options | given
    if "algorithm" in given and given["algorithm"] != words[0]:
        parser.error(_ORDER_HINT)
    if kind is None or "env" not in from_file | given:
        parser.error("give an algorithm and an environment, as in `ppo CartPole-v1`")
    return command, options | config.merged(from_file, given, kind, declared, command == "sweep")


def _top_parser() -> argparse.ArgumentParser:
    parser = _Parser("jaxac", description="Actor-critic agents on JAX.")
    commands = parser.add_subparsers(required=True, dest="command", metavar="COMMAND")
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.help)
    return parser


def _command_parser(command: str) -> argparse.ArgumentParser:
    parser = _Parser(
        f"jaxac {command}",
        description=COMMANDS[command].help,
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    if command in TRAINING_COMMANDS:
        parser.epilog = _SETTINGS_HINT.format(command)
        parser.add_argument("algorithm", nargs="?", help="such as ppo, sac or dqn")
        parser.add_argument("env", nargs="?", help="such as CartPole-v1; see `jaxac envs`")
        parser.add_argument("--config", metavar="PATH", help="a TOML file; flags override it")
    elif command == "envs":
        parser.add_argument("suite", nargs="?", default=None, help="such as brax or jumanji")
    else:
        parser.add_argument("run_dir", nargs="+" if command == "plot" else None)
    if command in (*TRAINING_COMMANDS, "eval"):
        help = "changes to the environment, such as gravity=5"
        parser.add_argument("--env-params", nargs="+", action="extend", metavar="NAME=N", help=help)
    for name, option in COMMANDS[command].options.items():
        _add_option(parser, name, option)
    return parser


def _add_option(parser: argparse.ArgumentParser, name: str, option: Option) -> None:
    help = option.help + f" (default: {option.default})" * (option.default is not None)
    if option.parse is bool:
        parser.add_argument(_flag(name), action=argparse.BooleanOptionalAction, help=help)
    else:
        placeholder = _PLACEHOLDERS.get(option.parse, "NAME")
        parser.add_argument(_flag(name), type=option.parse, metavar=placeholder, help=help)


def _split_off_file(words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The config file's options, and the other words. `--config` may stand anywhere."""
    parser = _Parser("jaxac train", add_help=False, allow_abbrev=False)
    parser.add_argument("--config")
    given, others = parser.parse_known_args(words)
    return {} if given.config is None else config.read(given.config), others


def _algorithm(words: list[str], from_file: dict[str, Any]) -> "type[Agent] | None":
    """It decides which flags there are, so it is the first word or else in the file."""
    name = words[0] if words and not words[0].startswith("-") else from_file.get("algorithm")
    if name is None:
        return None
    from jaxac import checks
    from jaxac.agents import AGENTS

    return AGENTS[checks.one_of(AGENTS)("algorithm", name)]


def _add_settings(parser: argparse.ArgumentParser, kind: "type[Agent]", is_sweep: bool) -> None:
    parser.description, parser.epilog = (kind.__doc__ or "").splitlines()[0], None
    hint = "Several values are swept. Repeat a flag that takes a list, or a switch, to sweep it."
    group = parser.add_argument_group("settings", hint if is_sweep else None)
    defaults = kind.default_settings()
    for name, field in kind.settings().items():
        help = f"{field.metadata['help']} (default: {defaults[name]})".replace("%", "%%")
        group.add_argument(_flag(name), help=help, **_collecting(field, is_sweep))


def _collecting(field: dataclasses.Field[Any], is_sweep: bool) -> dict[str, Any]:
    """How argparse makes a list of one setting's values."""
    parse = field.metadata["parse"]
    if parse is bool:
        return {"action": _Switch}
    item = {
        "type": number if parse is float else parse,
        "metavar": _PLACEHOLDERS.get(parse, "NAME"),
    }
    if is_list(field):
        return item | {"action": "append", "nargs": "*"}
    return item | {"action": "extend", "nargs": "+" if is_sweep else 1}


def _refuse(parser: argparse.ArgumentParser, leftover: list[str]) -> NoReturn:
    from jaxac import checks

    if not leftover[0].startswith("-"):
        parser.error(f"unexpected {leftover[0]!r}")
    if parser.epilog:
        parser.error(_ORDER_HINT)
    flags: Iterable[str] = (flag for action in parser._actions for flag in action.option_strings)
    raise ValueError(checks.unknown("flag", leftover[0].split("=")[0], flags))


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
