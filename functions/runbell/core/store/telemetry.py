"""The engine's own log: one line of JSON for each thing that happens. It never holds a payload."""

import json
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

logger = logging.getLogger("runbell")
logger.setLevel(logging.INFO)


def log(message: str, level: int = logging.INFO, **fields: Any) -> None:
    logger.log(level, json.dumps({"message": message} | {k: v for k, v in fields.items() if v is not None}))


def log_failure(doing: str, **fields: Any) -> None:
    log("failure", logging.ERROR, doing=doing, **fields, traceback=traceback.format_exc())


@contextmanager
def recoverable(doing: str) -> Iterator[None]:
    """For a step whose failure a due time makes good later: it is logged, and the caller goes on."""
    try:
        yield
    except Exception:
        log_failure(doing)
