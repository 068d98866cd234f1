"""The questions that runs ask, and answering one."""

import json
from contextlib import suppress
from typing import Annotated, Any, Literal

from typer import Argument, Option

from runbell.cli import options
from runbell.cli.errors import UsageError
from runbell.cli.output import Item, Output, exact, shorten, when
from runbell.cli.target import Target, path

Status = Literal["open", "answered", "expired", "cancelled", "all"]


def questions(
    out: Output,
    target: Target,
    id: Annotated[str | None, Argument(metavar="ID", help="Show this one, with its data.")] = None,
    status: Annotated[Status | None, Option(help="Default: open.")] = None,
    limit: options.Limit = 20,
) -> None:
    """List the open questions of runs, or show one."""
    if id is not None:
        if status:
            raise UsageError("Give a question's id or --status, not both.")
        _show(out, target, target.get(path("questions", id)))
        return
    wanted = None if status == "all" else status or "open"
    page = target.page("questions", limit, status=wanted)
    noun = f"{wanted or ''} questions".lstrip()
    out.listing(page, noun, question="id", status="status", trigger="trigger", ends=_ends, asks=_gist)
    if waiting := [each["id"] for each in page["items"] if each["status"] == "open"]:
        out.suggest(target.command("questions", waiting[0]))


def _ends(question: Item) -> str | None:
    return when(question["ended_at"] or question["expires_at"])


def _gist(question: Item) -> str:
    asks = shorten(question["question"], 150)
    if question["answered_by"]:
        return f"{asks} ({question['answered_by']}: {shorten(exact(question['value']), 60)})"
    return f"{asks} ({shorten(' / '.join(question['choices']), 100)})" if question["choices"] else asks


def _show(out: Output, target: Target, question: Item) -> None:
    out.result(question)
    is_open = question["status"] == "open"
    shown = {name: question[name] for name in ("id", "status", "run", "trigger", "name", "to", "created_at")}
    shown["expires_at"] = f"{question['expires_at']} ({_ends(question)})" if is_open else None
    shown |= {name: question.get(name) for name in ("ended_at", "answered_by", "omitted")}
    shown |= {"answer": exact(question["value"], indent=2), "choices": exact(question["choices"])}
    out.fields(shown | {"data": exact(question["data"], indent=2)})
    out.block(f"\n{question['question']}")
    if is_open:
        ways = [_typed(each) for each in question["choices"] or ()] or [["TEXT"], ["--data", "JSON"]]
        out.suggest(*(target.command("answer", question["id"], *words) for words in ways))


def _typed(choice: str) -> list[str]:
    """A choice as words that can be copied from the terminal."""
    return [choice] if choice.isprintable() and choice[0] != "-" else ["--data", json.dumps(choice)]


def answer(
    out: Output,
    target: Target,
    id: Annotated[str, Argument(metavar="ID")],
    value: Annotated[str | None, Argument(metavar="VALUE", help="A choice or any text, as it is.")] = None,
    data: Annotated[
        str | None, Option(metavar="JSON", help="In place of VALUE: JSON, @FILE, or - for stdin.")
    ] = None,
) -> None:
    """Answer a question, so that its run goes on."""
    question = target.post(path("questions", id, "answer"), {"value": _value(value, data, out.as_json)})
    out.result(question, f"Answered {id}. Run {question['run']} goes on.")


def _value(text: str | None, data: str | None, prints_json: bool) -> Any:
    """An answer cannot be taken back, so what looks like a slip is refused."""
    if data is not None and text is None:
        return options.read_json(data, "--data")
    if data is not None or not text:
        raise UsageError("Give the answer either as VALUE, which is text, or as --data JSON.")
    with suppress(ValueError, RecursionError):
        if prints_json and isinstance(json.loads(text), dict | list):
            raise UsageError("--json is for the output, and VALUE is text. To answer with JSON, use --data.")
    return text
