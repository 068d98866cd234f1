"""What a model is shown of a tool's result: JSON, or a file, with no secret in its text."""

import base64
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic_ai import ToolReturn
from pydantic_ai.messages import is_multi_modal_content
from pydantic_core import PydanticSerializationError, to_jsonable_python

from runbell.errors import Fail
from runbell.parsing.draft import MAX_NESTING

Clean = Callable[[str], str]


def whole(text: str) -> str:
    """No provider takes half a character."""
    return text.encode(errors="replace").decode()


def of(value: Any, clean: Clean, depth: int = 0) -> Any:
    """It reads an iterator, so nothing may have read the result before."""
    if depth > MAX_NESTING:
        raise Fail(f"what a tool returned cannot be kept: it holds itself, or is over {MAX_NESTING} deep")

    def within(part: Any) -> Any:
        return of(part, clean, depth + 1)

    if isinstance(value, str):
        return clean(value)
    if value is None or type(value) in (bool, int, float) or is_multi_modal_content(value):
        return value
    if isinstance(value, bytes):
        try:
            return clean(value.decode())
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return {within(name): within(each) for name, each in value.items()}
    if isinstance(value, list | tuple | Iterator):
        return [within(each) for each in value]
    if isinstance(value, ToolReturn):
        return replace(value, return_value=within(value.return_value), content=within(value.content))
    try:
        return within(to_jsonable_python(value, bytes_mode="base64"))
    except PydanticSerializationError as error:
        raise Fail(f"what a tool returned cannot be kept: {error}") from None
