"""Finds and calls a function of the app, plain or async."""

import inspect
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from runbell.core.store.engine import Engine


def load(engine: Engine, handler: str) -> Callable[..., Any]:
    """`handler` is `module:function`, relative to the folder of runbell.yaml."""
    folder = engine.settings["RUNBELL_APP"]
    if folder not in sys.path:
        sys.path.insert(0, folder)
    module, _, function = handler.partition(":")
    found: Callable[..., Any] = getattr(import_module(module), function)
    return found


def settle(value: Any) -> Any:
    """The value itself, or what it comes to if it is a coroutine."""
    if not inspect.iscoroutine(value):
        return value
    import asyncio

    return asyncio.run(value)
