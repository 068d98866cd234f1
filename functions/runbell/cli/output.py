"""What a command prints: JSON for scripts, or text in which no user's words can act on a terminal."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from textwrap import wrap
from typing import Annotated, Any

from typer import Option

from runbell.cli import options
from runbell.parsing.text import COLOURS, printable
from runbell.parsing.times import DAY, HOUR, MINUTE, SECOND, format_duration, parse_time

Item = dict[str, Any]
"""A JSON object as the API returned it. Its models are too slow to load for each command."""

_PRECISION = ((10 * DAY, DAY), (DAY, HOUR), (MINUTE, MINUTE))
_GAP = 2
_INDENT = 4
_NARROWEST_PROSE = 40
skipped = ContextVar("skipped", default=0)
"""How far ahead the clock of `runbell dev` is, as its last reply said."""


def words(value: Any) -> str:
    if value is None or value in ("", [], {}):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return ", ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def exact(value: Any, indent: int | None = None) -> str | None:
    """A user's value as JSON, in which `"1"` is not `1`."""
    return None if value is None else json.dumps(value, ensure_ascii=False, indent=indent)


def shorten(value: Any, length: int = 200) -> str:
    text = words(value)
    return text if len(text) <= length else f"{text[: length - 3]}..."


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def when(time: str | None) -> str | None:
    """An API time as a table shows it: `5m ago`, or `in 2h30m`."""
    if time is None:
        return None
    gap = options.now() + skipped.get() - parse_time(time)
    unit = next((fine for coarse, fine in _PRECISION if abs(gap) >= coarse), SECOND)
    length = format_duration(abs(gap) // unit * unit)
    return f"{length} ago" if gap > -SECOND else f"in {length}"


def time_or(field: str, otherwise: str) -> Callable[[Item], str]:
    """A column for a time that may be missing."""
    return lambda row: when(row[field]) or otherwise


def tally(counted: Item) -> str:
    if counted["exact"]:
        return f"{counted['count']:,}"
    return f"{counted['count']:,}+" if counted["count"] else "?"


def dollars(microdollars: int, cap: int | None = None) -> str:
    """Within a cent of a `cap` it is exact, since rounding could hide which side of it the amount is on."""
    if cap is not None and abs(cap - microdollars) < 10**4:
        whole, part = divmod(microdollars, 10**6)
        return f"${whole:,}.{f'{part:06}'.rstrip('0'):0<2}"
    return f"${microdollars / 10**6:,.{2 if microdollars >= 10**6 or not microdollars % 10**4 else 4}f}"


def paused(pause: Mapping[str, str] | None) -> str | None:
    if pause is None:
        return None
    return ": ".join(filter(None, (f"paused by {pause['by']} {when(pause['at'])}", pause["reason"])))


def holds(held_by: Sequence[Mapping[str, str]]) -> str | None:
    return "\n".join(f"the {each['scope']} was {paused(each)}" for each in held_by) or None


def state(thing: Item) -> str:
    return ": ".join(filter(None, (thing["status"], thing.get("reason"))))


@dataclass
class Output:
    """A command gives both its result and its text. `--json` prints only the first, and else the second."""

    as_json: Annotated[bool, Option("--json", help="Print JSON, for scripts.")] = False

    def result(self, value: Any, text: str | None = None) -> None:
        if self.as_json:
            print(json.dumps(value, indent=2))
        elif text is not None:
            self.line(text)

    def line(self, text: str = "") -> None:
        if not self.as_json:
            print(printable(text))

    def block(self, text: str, indent: int = 0) -> None:
        for line in text.rstrip("\n").replace("\r\n", "\n").split("\n"):
            self.line(" " * indent + line.expandtabs(4))

    def note(self, text: str) -> None:
        """A remark that is no part of the result."""
        sys.stdout.flush()
        print(printable(text), file=sys.stderr)

    def fields(self, values: Mapping[str, Any], indent: int = 0) -> None:
        """One thing, less its empty fields. Lines are left whole, so that they can be copied."""
        shown = {name: words(value) for name, value in values.items() if words(value) != "-"}
        width = max(map(len, shown), default=0) + _GAP
        for name, text in shown.items():
            first, _, rest = text.partition("\n")
            self.block(name.ljust(width) + first.rstrip("\r"), indent)
            if rest:
                self.block(rest, indent + width)

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        if not self.as_json:
            print(*_table(headers, [[printable(words(cell)) for cell in row] for row in rows]), sep="\n")

    def listing(self, page: Item, noun: str, /, **columns: str | Callable[[Item], Any]) -> None:
        """Prints `{items, next}`. Each keyword is a header, with a field's name or a function of the row."""
        if self.as_json or not page["items"]:
            self.result(page, f"No {noun}.")
            return
        rows = ([_cell(each, column) for column in columns.values()] for each in page["items"])
        self.table([header.replace("_", " ") for header in columns], rows)
        if page["next"]:
            self.note("There may be more: raise --limit, or give 0 for all.")

    def suggest(self, *commands: str) -> None:
        if commands:
            self.block("\nNext:\n" + "".join(f"  {printable(each)}\n" for each in commands))

    @contextmanager
    def progress(self) -> Iterator[Callable[[str], None]]:
        """Yields a function that shows how far long work is: in place on a terminal, else line by line."""
        if not sys.stderr.isatty():
            yield self.note
            return
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("") as status:
            yield lambda text: status.update(Text(printable(text)))


def _cell(row: Item, column: str | Callable[[Item], Any]) -> Any:
    if callable(column):
        return column(row)
    return when(row[column]) if column == "at" or column.endswith("_at") else row[column]


def _table(headers: Sequence[str], rows: list[list[str]]) -> Iterator[str]:
    """Ids are never cut or split. The last column is prose, and goes below its row if there is no room."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    screen = shutil.get_terminal_size().columns
    *widths, widest = (max(map(cell_len, column)) for column in zip(headers, *rows, strict=True))
    room = screen - sum(widths) - _GAP * len(widths)
    longest_word = max((cell_len(word) for row in rows for word in row[-1].split()), default=0)
    if beside := room >= min(widest, max(longest_word, _NARROWEST_PROSE)):
        widths.append(min(room, widest))
    columns = (Column(header.upper(), width=width) for header, width in zip(headers, widths, strict=False))
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(cell, COLOURS.get(cell.partition(":")[0], "")) for cell in row[: len(widths)]))
    console = Console(width=sum(widths) + _GAP * len(widths))  # On a narrower one, rich would cut cells.
    with console.capture() as captured:
        console.print(table)
    for number, line in enumerate(captured.get().splitlines()):
        yield line.rstrip()
        if not beside and number and (prose := rows[number - 1][-1]) != "-":
            lines = wrap(prose, max(screen - _INDENT, 1), break_long_words=False, break_on_hyphens=False)
            yield from (" " * _INDENT + each for each in lines)
