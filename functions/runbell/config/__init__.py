"""Reads runbell.yaml into compiled definitions. Start with `loader`.

The names here load on first use, so that importing `runbell.config.prices` costs no pydantic or YAML.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runbell.config.problems import ConfigError
    from runbell.config.triggers import compile_trigger

__all__ = ["ConfigError", "compile_trigger"]

_MODULES = {"ConfigError": "problems", "compile_trigger": "triggers"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
