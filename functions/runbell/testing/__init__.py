"""Test jobs and triggers through the real handlers, on a clock that only the test moves."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runbell.testing.harness import Harness, Response

__all__ = ["Harness", "Response"]


def __getattr__(name: str) -> Any:
    """The harness takes a second to load, which saving an example can do without."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("runbell.testing.harness"), name)
