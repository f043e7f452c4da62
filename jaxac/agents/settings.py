"""An agent's settings are its dataclass fields. Each carries its check and its help text."""

import dataclasses
from collections.abc import Callable
from typing import Any

from flax import struct

from jaxac.checks import Check


class Auto:
    """The default of a setting that follows from the environment or from other settings."""

    def __repr__(self) -> str:
        return "auto"


AUTO: Any = Auto()


def traced(default: Any, check: Check, help: str) -> Any:
    """A number that can be swept, vmapped and differentiated. Changing it compiles nothing."""
    return struct.field(default=default, metadata={"check": check, "help": help, "parse": float})


def static(default: Any, check: Check, help: str, *, parse: Callable[[str], Any]) -> Any:
    """A setting that shapes the program. `parse` reads it, or one item of it, from a flag."""
    metadata = {"check": check, "help": help, "parse": parse}
    return struct.field(pytree_node=False, default=default, metadata=metadata)


def is_traced(field: dataclasses.Field[Any]) -> bool:
    return field.metadata.get("pytree_node", True)


def checked(field: dataclasses.Field[Any], value: Any) -> Any:
    return field.metadata["check"](field.name, value) if "check" in field.metadata else value
