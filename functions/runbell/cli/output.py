"""What a command prints: JSON for scripts, or text in which no user's words can act on a terminal."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

from runbell.cli import options
from runbell.parsing.text import printable
from runbell.parsing.times import DAY, HOUR, MINUTE, SECOND, format_duration, parse_time

Item = dict[str, Any]

_COLOURS = {
    **dict.fromkeys(("succeeded", "active", "delivered", "resolved", "ok", "up", "passed"), "green"),
    **dict.fromkeys(("dead", "open", "problem", "down", "failed", "silent"), "red"),
    **dict.fromkeys(("escalated", "waiting", "paused", "proposed", "retrying", "unchecked"), "yellow"),
}
_PRECISION = ((10 * DAY, DAY), (DAY, HOUR), (MINUTE, MINUTE))
_GAP = 2
_INDENT = 4
_NARROWEST = 20


def words(value: Any) -> str:
    if value is None or value in ("", [], {}):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return ", ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def shorten(value: Any, length: int = 200) -> str:
    text = words(value)
    return text if len(text) <= length else f"{text[: length - 3]}..."


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def when(time: str | None) -> str | None:
    """An API time as a table shows it: `5m ago`, or `in 2h30m`."""
    if time is None:
        return None
    gap = options.now() - parse_time(time)
    unit = next((fine for coarse, fine in _PRECISION if abs(gap) >= coarse), SECOND)
    length = format_duration(abs(gap) // unit * unit)
    return f"{length} ago" if gap > -SECOND else f"in {length}"


def dollars(microdollars: int) -> str:
    return f"${microdollars / 10**6:,.{2 if microdollars >= 10**6 or not microdollars % 10**4 else 4}f}"


def paused(pause: Item | None) -> str | None:
    if pause is None:
        return None
    return ": ".join(filter(None, (f"paused by {pause['by']} {when(pause['at'])}", pause["reason"])))


def state(thing: Item) -> str:
    return ": ".join(filter(None, (thing["status"], thing.get("reason"))))


class Output:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json

    def result(self, value: Any, text: str | Callable[[], None]) -> None:
        """A command's answer: `value` under `--json`, else `text`, or whatever `text()` prints."""
        if self.as_json:
            print(json.dumps(value, indent=2))
        elif callable(text):
            text()
        else:
            self.line(text)

    def line(self, text: str = "") -> None:
        print(printable(text))

    def block(self, text: str, indent: int = 0) -> None:
        for line in text.rstrip("\n").replace("\r\n", "\n").split("\n"):
            self.line(" " * indent + line.expandtabs(4))

    def note(self, text: str) -> None:
        """A remark that is no part of the answer."""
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
        """Ids are never cut or split. The last column is prose, and goes below a row that has no room."""
        from rich.cells import cell_len
        from rich.console import Console
        from rich.text import Text

        cells = [[each.upper() for each in headers], *([printable(words(c)) for c in row] for row in rows)]
        widths = [max(cell_len(row[column]) for row in cells) + _GAP for column in range(len(headers) - 1)]
        console = Console(soft_wrap=True, highlight=False)
        columns = shutil.get_terminal_size().columns
        with console.capture() as captured:
            for row in cells:
                line = Text(style="bold" if row is cells[0] else "")
                for text, width in zip(row, widths, strict=False):
                    line.append(text, _COLOURS.get(text.partition(":")[0])).pad_right(width - cell_len(text))
                beside, *below = _place(row[-1], sum(widths), columns)
                line.append(beside).rstrip()
                console.print(
                    line, *([] if row is cells[0] or row[-1] == "-" else map(Text, below)), sep="\n"
                )
        sys.stdout.write(captured.get())

    def listing(
        self, page: Item, noun: str, headers: Sequence[str], row: Callable[[Item], Sequence[Any]]
    ) -> None:
        """`page` is `{items, next}`."""

        def show() -> None:
            if not page["items"]:
                self.line(f"No {noun}.")
                return
            self.table(headers, map(row, page["items"]))
            if page["next"]:
                self.note("There may be more: raise --limit, or give 0 for all.")

        self.result(page, show)

    def suggest(self, *commands: str) -> None:
        if commands:
            self.block("\nNext:\n" + "".join(f"  {printable(each)}\n" for each in commands))

    @contextmanager
    def aside(self) -> Iterator[None]:
        """What is printed here is for a person, so under `--json` it goes to stderr."""
        with redirect_stdout(sys.stderr if self.as_json else sys.stdout):
            yield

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


def _place(prose: str, start: int, columns: int) -> list[str]:
    """What goes in the last column, which begins at `start`, and then the lines below it."""
    from textwrap import wrap

    from rich.cells import cell_len

    def lines(margin: int) -> list[str]:
        width = max(columns - margin, _NARROWEST)
        return wrap(prose, width, break_long_words=False, break_on_hyphens=False) or [""]

    room = columns - start
    if cell_len(prose) <= room:
        return [prose]
    first, *rest = lines(start)
    if room >= 2 * _NARROWEST and max(map(cell_len, [first, *rest])) <= room:
        return [first, *(" " * start + each for each in rest)]
    return ["", *(" " * _INDENT + each for each in lines(_INDENT))]
