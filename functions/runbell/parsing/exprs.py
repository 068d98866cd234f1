"""JMESPath over events. jmespath loads on first use, so that a source with no expr never pays for it."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

LONGEST = 4096
_DEEPEST = 100
_MARK = "?"  # No unquoted field can start with it.
_LITERALS = "put text in single quotes ('open'), and numbers, true, false and null in backticks (`100`)"
_NESTING = {"lparen": 1, "lbracket": 1, "lbrace": 1, "filter": 1, "rparen": -1, "rbracket": -1, "rbrace": -1}
_OTHER_LANGUAGES = {"and": "&&", "or": "||", "not": "!", "in": "contains(list, value)"}


class ExprError(Exception):
    """An expr could not be evaluated. The message never quotes the document."""


def evaluate(expr: str, document: Any) -> Any:
    import jmespath
    from jmespath.exceptions import JMESPathTypeError

    try:
        return jmespath.search(expr, document)
    except JMESPathTypeError as error:
        cause = f"{error.function_name}() needs {' or '.join(error.expected_types)}"
        if error.current_value is None:
            cause += ", but got null"
    except TypeError:
        cause = "it compares or combines values of different types"
    except Exception as error:  # jmespath lets Python's own errors through, as in ceil(to_number('inf')).
        cause = type(error).__name__
    # Raised out here so that the original, which quotes values, is not even its context.
    raise ExprError(f"{expr!r} failed: {cause}")


def holds(expr: str, document: Any) -> bool:
    """JMESPath's truth: false, null and what is empty are false, and 0 is true."""
    value = evaluate(expr, document)
    return not (value is None or value is False or value in ("", [], {}))


def conditions(expr: str) -> list[str]:
    """The parts that `&&` joins at the top of the expr, or else the whole of it."""
    from jmespath.lexer import Lexer

    if _parse(expr)["type"] != "and_expression":
        return [expr]
    depth, cuts = 0, []
    for token in Lexer().tokenize(expr):
        depth += _NESTING.get(token["type"], 0)
        if token["type"] == "and" and not depth:
            cuts.append(token["start"])
    return [expr[start + 2 : end].strip() for start, end in pairwise([-2, *cuts, len(expr)])]


def check(expr: str) -> None:
    """Raise ValueError, with the cause and the likely fix, if `expr` cannot be what was meant."""
    if len(expr) > LONGEST:
        raise ValueError(f"the expression is longer than {LONGEST} characters: move the logic into the job")
    _parse(expr)
    for node in _nodes(_parse(_mark_quoted(expr))):
        if node["type"] == "function_expression":
            _check_call(node["value"], len(node["children"]))
        if node["type"] == "comparator":
            for operand in node["children"]:
                _check_operand(operand)


def _parse(expr: str) -> Any:
    import jmespath

    try:
        return jmespath.compile(expr).parsed
    except RecursionError:
        raise ValueError("the expression nests too deeply: move the logic into the job") from None
    except ValueError as error:
        position = getattr(error, "lex_position", None)
        where = "" if position is None else f" at character {min(position + 1, len(expr))}"
        raise ValueError(f"{expr!r} is not valid JMESPath{where}: {_syntax_fix(expr, position)}") from None


def _syntax_fix(expr: str, position: int | None) -> str:
    rest = expr[position or 0 :]
    word = next(iter(rest.lower().split()), "")
    if word in _OTHER_LANGUAGES:
        return f"write {_OTHER_LANGUAGES[word]} for '{word}'"
    if rest.startswith("="):
        return "compare with =="
    if rest.startswith("-") and expr[:position][-1:].isalnum():
        return 'put a field that has a hyphen in double quotes, as in headers."x-id"'
    if rest.startswith("$"):
        return "leave out the $ and start at a field of the event, as in data.id"
    return f"close every bracket and quote, and {_LITERALS}"


def _mark_quoted(expr: str) -> str:
    """The parser forgets which fields were in double quotes, so put a mark at the start of each."""
    from jmespath.lexer import Lexer

    cuts = [token["start"] + 1 for token in Lexer().tokenize(expr) if token["type"] == "quoted_identifier"]
    return _MARK.join(expr[start:end] for start, end in pairwise([0, *cuts, len(expr)]))


def _nodes(node: Any, depth: int = 0) -> Iterator[Any]:
    if depth > _DEEPEST:
        raise ValueError("the expression nests too deeply: for a long list of choices, use contains()")
    if isinstance(node, dict):  # A slice's children are numbers.
        yield node
        for child in node["children"]:
            yield from _nodes(child, depth + 1)


def _check_call(name: str, given: int) -> None:
    from difflib import get_close_matches

    from jmespath.functions import Functions

    table: dict[str, Any] = Functions.FUNCTION_TABLE
    if name not in table:
        close = get_close_matches(str(name), table, n=1)
        fix = f"did you mean {close[0]}()?" if close else f"use one of {', '.join(sorted(table))}"
        raise ValueError(f"JMESPath has no function {name}(): {fix}")
    signature = table[name]["signature"]
    variadic = signature[-1].get("variadic", False)
    if given < len(signature) or (given > len(signature) and not variadic):
        wanted = f"{'at least ' if variadic else ''}{len(signature)} argument{'s' * (len(signature) > 1)}"
        shape = ", ".join("|".join(argument["types"]) or "any" for argument in signature)
        raise ValueError(f"{name}() takes {wanted}, not {given}: call it as {name}({shape})")


def _check_operand(operand: Any) -> None:
    if operand["type"] != "field":
        return
    name = operand["value"].removeprefix(_MARK)
    if name != operand["value"]:
        raise ValueError(
            f'JMESPath reads the double-quoted "{name}" as a field, not as text: '
            f"use single quotes, '{name}', or @.\"{name}\" if you mean the field"
        )
    # `== null` is let through: the missing field is null, so it does what it says.
    if name.lower() in ("true", "false"):
        raise ValueError(f"JMESPath reads a bare {name} as a field: put it in backticks, `{name.lower()}`")
