"""Turns the bytes of a YAML file into plain data that remembers its lines."""

import re
import warnings
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, cast

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from runbell.config import variables
from runbell.config.problems import ConfigError, Invalid, KeyPath, Place, problem, show
from runbell.parsing.text import decode

LARGEST_FILE = 4 * 1024 * 1024
DEEPEST = 32
MOST_VALUES = 500_000

_CORE = "tag:yaml.org,2002:"
_TAGS = {_CORE + name for name in ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "value")}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")


class Undecodable(Invalid):
    def __init__(self, line: int) -> None:
        super().__init__("the file is not UTF-8 or UTF-16 text", "save it as UTF-8")
        self.line = line


def read_text(path: Path, limit: int) -> str:
    """The file's text with plain line ends, whichever Unicode form it was saved in."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Invalid(f"cannot read {path} ({cause})", "check the path") from None
    if len(raw) > limit:
        raise Invalid(f"{path.name} is larger than {limit // 1024} KB", "shorten it")
    try:
        return decode(raw)
    except UnicodeDecodeError as error:
        raise Undecodable(raw.count(b"\n", 0, error.start) + 1) from None


def read_documents(path: Path, environ: Mapping[str, str], root: Place) -> list[tuple[Any, Place]]:
    """Each document that is not empty. Raises ConfigError only for what stops all further reading."""
    try:
        text = read_text(path, LARGEST_FILE)
    except Invalid as error:
        raise ConfigError([problem(root.file, getattr(error, "line", 1), error.message, error.fix)]) from None
    text = variables.mask(text)
    builder, documents = _Builder(text, environ), []
    for node in _compose(text, root.file):
        if node.tag != _CORE + "null":
            place = Place(root.file, {(): _line(node)}, root.errors, root.warnings)
            documents.append((builder.build(node, place, ()), place))
    return documents


def _compose(text: str, file: str) -> list[Node]:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = DEEPEST
    try:
        with warnings.catch_warnings(action="ignore"):  # YAML allows an anchor's name to be used again.
            return list(yaml.compose_all(text))
    except MaxDepthExceededError as error:
        raise _too_deep(file, error.problem_mark.line + 1) from None
    except MarkedYAMLError as error:
        line, message, fix = _syntax(error, text.split("\n"))
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        message, fix = f"the control character U+{error.character:04X} is not allowed", "delete it"
    except (ValueError, OverflowError, AssertionError) as error:  # From a bad \U escape or %YAML line.
        line, message, fix = yaml.reader.line + 1, f"not valid YAML ({error})", "correct or delete it"
    raise ConfigError([problem(file, line, message, fix)])


def _syntax(error: MarkedYAMLError, lines: list[str]) -> tuple[int, str, str]:
    cause, context = error.problem or "", error.context or ""
    # What was left open is at fault, not the later line on which the parser noticed.
    unclosed = any(word in context for word in ("flow mapping", "flow sequence", "quoted", "simple key"))
    mark = error.context_mark if unclosed and error.context_mark else error.problem_mark
    line = min(mark.line + 1, len(lines))
    if "\t" in lines[line - 1] or "\\t" in cause:
        fix = "replace tabs with spaces"
    elif pasted := [n for n in (line - 1, line) if n and "\u00a0" in lines[n - 1]]:
        line, fix = pasted[0], "replace the no-break space on this line with a plain one"
    elif lines[line - 1].startswith("```"):
        fix = "delete the Markdown fence"
    elif "alias" in cause + context or "'@'" in cause or "'`'" in cause:
        fix = "put a value that starts with *, @ or ` in quotes, and define an anchor before its alias"
    elif "simple key" in context:
        fix = "put a colon and a space after the key"
    elif unclosed:
        fix = "close the bracket or quote, and put values that hold , [ ] { or } in quotes"
    else:
        fix = (
            "check the indentation, and put the whole value in quotes if it holds ': ' or starts with a quote"
        )
    return line, f"not valid YAML ({', '.join(filter(None, (context, cause)))})", fix


def _too_deep(file: str, line: int) -> ConfigError:
    message = f"the file nests deeper than {DEEPEST} levels"
    return ConfigError([problem(file, line, message, "flatten it, and use no alias inside its own anchor")])


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1


class _Builder:
    """Builds values from nodes, counting them across the file so that aliases cannot multiply it."""

    def __init__(self, text: str, environ: Mapping[str, str]) -> None:
        self.text = text
        self.environ = environ
        self.values = 0

    def build(self, node: Node, place: Place, path: KeyPath) -> Any:
        self._count(node, place, len(path))
        # The parser drops a lone `!`, which would turn `when: ! data.draft` into its opposite.
        tag = "!" if self.text.startswith("! ", node.start_mark.index) else str(node.tag)
        if tag not in _TAGS:
            fix = "put the value in quotes, or use ${NAME} for a value from the environment"
            self._error(node, place, f"the YAML tag {show(tag)} is not supported", fix)
        if isinstance(node, MappingNode):
            entries = self._entries(node, place, len(path))
            place.lines.update({(*path, name): _line(key) for name, (key, _) in entries.items()})
            return {name: self.build(value, place, (*path, name)) for name, (_, value) in entries.items()}
        if isinstance(node, SequenceNode):
            place.lines.update({(*path, index): _line(item) for index, item in enumerate(node.value)})
            return [self.build(item, place, (*path, index)) for index, item in enumerate(node.value)]
        if node.tag == _CORE + "null":
            # A key with nothing after it is an empty section. Only a written null means "not set".
            return None if node.value else {}
        text = self._text(node, place, path)
        is_text = cast(ScalarNode, node).style or (node.tag == _CORE + "str" and text == node.value)
        # A variable or an argument is what was written, so `1.10` and `True` must stay as they are.
        return text if is_text or _is_verbatim(path) else _typed(text)

    def _entries(self, node: Node, place: Place, depth: int) -> dict[str, tuple[Node, Node]]:
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            self._count(key, place, depth)
            if key.tag == _CORE + "merge":
                for base in value.value if isinstance(value, SequenceNode) else [value]:
                    self._count(base, place, depth)
                    if isinstance(base, MappingNode):
                        for name, entry in self._entries(base, place, depth + 1).items():
                            merged.setdefault(name, entry)
                    else:
                        self._error(key, place, "<< merges only mappings", "write it like <<: *defaults")
            elif not isinstance(key, ScalarNode):
                self._error(key, place, "a key must be a plain name", "remove the brackets, or add quotes")
            elif (name := self._text(key, place, None)) in own:
                message = f"duplicate key {show(name)}, first used on line {_line(own[name][0])}"
                self._error(key, place, message, "rename or remove one, or put --- between workspaces")
            else:
                own[name] = (key, value)
        return merged | own

    def _text(self, node: Node, place: Place, path: KeyPath | None) -> str:
        text, problems = variables.expand(node.value, self.environ)
        for each in problems:
            self._error(node, place, each.message, each.fix)
        if problems and path is not None:
            place.unset.add(path)
        return text

    def _count(self, node: Node, place: Place, depth: int) -> None:
        if depth > DEEPEST:
            raise _too_deep(place.file, _line(node))
        self.values += 1 + (len(node.value) // 100 if isinstance(node, ScalarNode) else 0)
        if self.values > MOST_VALUES:
            message = f"the file holds more than {MOST_VALUES:,} values once aliases are expanded"
            raise ConfigError([problem(place.file, _line(node), message, "use fewer nested aliases")])

    @staticmethod
    def _error(node: Node, place: Place, message: str, fix: str) -> None:
        place.errors.append(problem(place.file, _line(node), message, fix))


def _is_verbatim(path: KeyPath) -> bool:
    return path[:-1] == ("env",) or (path[:1] == ("jobs",) and path[2:-1] in (("env",), ("command",)))


def _typed(text: str) -> Any:
    """A number or boolean where nothing is lost by it. Times, `17:30` and `007` stay text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    number = _NUMBER.fullmatch(text)
    if not number:
        return text
    if not number[1]:
        return int(text)
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else text
