"""An example's file, in YAML or JSON. What is written is read back exactly."""

import io
import json
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.representer import SafeRepresenter

from runbell.config.reading import read_text
from runbell.config.validation import in_one_line
from runbell.parsing import bodies
from runbell.parsing.draft import MAX_BODY, MAX_NESTING
from runbell.testing.shapes import Example

SUFFIXES = (".json", ".yaml", ".yml")
MAX_YAML = MAX_BODY
"""YAML is read a hundred times more slowly."""
MAX_JSON = 512 * 1024 * 1024
_SHAPE = "an example is an object with `event` and `expect`, and the payload goes in event.data"
_AROUND_DATA = 10
"""The levels of an example's own keys, above data that may nest as deep as any."""
_FIRST = ("description", "expect")


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read(path: Path) -> Example:
    """Raises `ValueError`, with the cause."""
    text = read_text(path, MAX_JSON if is_json(path) else MAX_YAML)
    if not text.strip():
        raise ValueError("the file is empty")
    try:
        document = bodies.parse(
            (text if is_json(path) else _as_json(text)).encode("utf-8", "backslashreplace"), "json"
        )
    except RecursionError:
        raise ValueError(f"the JSON nests deeper than {MAX_NESTING} levels") from None
    if not isinstance(document, dict):
        raise ValueError(_SHAPE)
    try:
        return Example.model_validate(document, context={"folder": path.parent})
    except ValidationError as error:
        raise ValueError(f"{in_one_line(error.errors())} ({_SHAPE})") from None


class _Constructor(SafeConstructor):
    """JSON has no dates, so they stay as they were written."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def _as_json(text: str) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.max_depth = _Constructor, MAX_NESTING + _AROUND_DATA
    pieces, size = [], 0
    try:
        for piece in json.JSONEncoder(allow_nan=False, ensure_ascii=False).iterencode(yaml.load(text)):
            pieces.append(piece)
            if (size := size + len(piece)) > 2 * MAX_YAML:  # JSON's quotes and escapes take room too.
                raise ValueError("it is over 4 MB once its aliases are expanded")
    except MarkedYAMLError as error:
        cause = error.problem or error.context
        raise ValueError(f"not valid YAML at line {error.problem_mark.line + 1}: {cause}") from None
    except (YAMLError, TypeError, RecursionError) as error:
        raise ValueError(f"not YAML that JSON can hold: {error}") from None
    return "".join(pieces)


def written(example: Example, path: Path) -> bytes:
    """What a file of this name is to hold. Raises `ValueError` if it could not be read again."""
    fields = _plain(example)
    document = {name: fields[name] for name in _FIRST if name in fields} | fields
    if is_json(path):
        raw = json.dumps(document, indent=2, ensure_ascii=False).encode("utf-8", "backslashreplace") + b"\n"
        if len(raw) > MAX_JSON:
            raise ValueError(f"it comes to {len(raw) >> 20} MB, and an example may have {MAX_JSON >> 20}")
    elif len(bodies.encode(document)) > MAX_YAML or len(raw := _as_yaml(document)) > MAX_YAML:
        raise ValueError("it is over the 4 MB that a YAML example may have: end the file's name in .json")
    return raw


def _plain(value: Any) -> Any:
    """Only what was set. pydantic's own dump cannot hold half a surrogate pair in a key."""
    if isinstance(value, BaseModel):
        return {name: _plain(each) for name, each in value if name in value.model_fields_set}
    return [*map(_plain, value)] if isinstance(value, list) else value


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> Any:
        """Whatever the other styles might alter is put in double quotes, with escapes."""
        is_block = "\n" in text and re.match(r"\S", text) and text.replace("\n", "").isprintable()
        return self.represent_scalar(
            "tag:yaml.org,2002:str", text, "|" if is_block else None if text.isprintable() else '"'
        )


_Representer.add_representer(str, _Representer.text)


def _as_yaml(document: dict[str, Any]) -> bytes:
    yaml, stream = YAML(typ="safe", pure=True), io.BytesIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, False, 2 * MAX_YAML
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, stream)
    return stream.getvalue()
