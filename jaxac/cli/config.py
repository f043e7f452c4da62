"""Config files, and how they combine with flags."""

import itertools
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxac.cli.options import Option, is_list, number

if TYPE_CHECKING:
    from jaxac.agents import Agent


def read(file: str) -> dict[str, Any]:
    """A key is a flag's name, with hyphens or underscores."""
    try:
        table = tomllib.loads(Path(file).expanduser().read_text("utf-8-sig"))
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{file} is not UTF-8, as TOML must be; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f"{file} is not valid TOML: {error}. Lines look like: gamma = 0.9, anneal = false, "
            "env = \"CartPole-v1\", out = 'C:\\runs\\a'"
        ) from error
    for key, value in table.items():
        if isinstance(value, str) and not value.isprintable():
            raise ValueError(
                f"{file}: {key} reads as {value!r}. In double quotes a backslash starts an escape; "
                "use single quotes."
            )
    return _with_underscores(table, file)


def merged(
    from_file: Mapping[str, Any],
    from_flags: Mapping[str, Any],
    kind: "type[Agent]",
    declared: Mapping[str, Option],
    is_sweep: bool,
) -> dict[str, Any]:
    """Flags override the file. Each of `settings`, and `env_params`, is a list of values."""
    from jaxac import checks

    defaults = kind.default_settings()
    known = ["algorithm", "env", "env_params", *declared, *defaults]
    options, settings = {}, {}
    for name, value in from_file.items():
        if name not in known:
            raise ValueError(checks.unknown("key of the config file", name, known))
        if name in defaults:
            settings[name] = _values(value, is_list(kind.settings()[name]), is_sweep)
        elif name != "env_params":
            parse: Any = declared[name].parse if name in declared else str
            check = {bool: checks.flag, number: _checked_number}.get(parse, checks.text)
            options[name] = check(name, value)
    for name, value in from_flags.items():
        if name in defaults:
            settings[name] = value if is_sweep else value[-1:]
        elif name != "env_params":
            options[name] = value
    for name, values in settings.items():
        if kind.settings()[name].metadata["parse"] is float or defaults[name] is None:
            settings[name] = [None if x in ("none", "None") else x for x in values]

    worlds = _values(from_file.get("env_params", {}), False, is_sweep)
    if not all(isinstance(world, dict) for world in worlds):
        raise ValueError("env_params must be a table, as in env_params = { gravity = 5 }")
    worlds = [_with_underscores(world, "env_params") for world in worlds]
    changes = assignments(from_flags.get("env_params", []))
    worlds = [world | change for world in worlds for change in changes[0 if is_sweep else -1 :]]
    return options | {"settings": settings | {"env_params": worlds}}


def assignments(words: list[str]) -> list[dict[str, Any]]:
    """From `gravity=5 gravity=9 length=1`, every combination. A value is read as in TOML."""
    values: dict[str, list[Any]] = {}
    for word in words:
        name, _, text = word.partition("=")
        values.setdefault(name.strip().replace("-", "_"), []).append(_value(word, text))
    return [dict(zip(values, row, strict=True)) for row in itertools.product(*values.values())]


def _with_underscores(table: Mapping[str, Any], where: str) -> dict[str, Any]:
    for key in table:
        if "-" in key and key.replace("-", "_") in table:
            raise ValueError(f"{where} sets {key} twice, once with underscores")
    return {key.replace("-", "_"): value for key, value in table.items()}


def _value(word: str, text: str) -> Any:
    try:
        return number(str(float(text)))  # which leaves out `none`
    except ValueError:
        try:
            return tomllib.loads(f"value = {text.lower()}")["value"]
        except tomllib.TOMLDecodeError:
            raise ValueError(
                f"--env-params takes words such as gravity=5, ramping=false or goal=[1,2], "
                f"not {word!r}"
            ) from None


def _values(value: Any, takes_list: bool, is_sweep: bool) -> list[Any]:
    """In a sweep, a list has the values to try, unless it is itself the setting's value."""
    if not (is_sweep and isinstance(value, list)):
        return [value]
    return [value] if takes_list and not any(isinstance(item, list) for item in value) else value


def _checked_number(name: str, value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return value
