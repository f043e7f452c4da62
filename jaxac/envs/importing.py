"""Imports gymnax without the libraries that it draws with, which would double a command's start."""

import importlib
import sys
from types import ModuleType
from typing import Any

_FOR_DRAWING = ("seaborn", "matplotlib.pyplot")


class _OnFirstUse(ModuleType):
    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), attribute)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def import_gymnax() -> Any:
    """Only gymnax keeps the stand-ins: any later import gets the real module."""
    stand_ins = [] if "gymnax" in sys.modules else list(map(_OnFirstUse, _FOR_DRAWING))
    for stand_in in stand_ins:
        sys.modules.setdefault(stand_in.__name__, stand_in)
    try:
        return importlib.import_module("gymnax")
    finally:
        for stand_in in stand_ins:
            stand_in.withdraw()
