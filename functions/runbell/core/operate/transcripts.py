"""An agent's transcript, put together from its steps and from what each attempt ended with."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from runbell.core.runs import journal
from runbell.core.store import blobs
from runbell.core.store.durable_records import Step
from runbell.core.store.engine import Engine
from runbell.core.store.records import Run
from runbell.parsing import transcripts
from runbell.parsing.transcripts import Entry

SHOWN = 64 * 1024
"""Characters of its steps that are read from the start of a transcript, and as many from its end."""
_PAGE = 200

Told = list[tuple[Step, list[Entry]]]


def of_attempts(engine: Engine, run: Run, history: list[dict[str, Any]]) -> list[list[Entry]]:
    """What each attempt added. A replay's first also has what it goes on from."""
    reached = list(accumulate((attempt.get("reached", 0) for attempt in history), max))
    parts: list[list[Entry]] = [[] for _ in history]
    end = reached[-1] if reached else 0
    head = _read(engine, run, 0, end, reverse=False)
    tail = _read(engine, run, int(head[-1][0]["sk"]) + 1, end, reverse=True) if head else []
    count = 0
    for step, entries in (*head, *reversed(tail)):
        part = parts[bisect_right(reached, int(step["sk"]))]
        if step["entered"] > count:
            part.append({"role": "gap", "entries": step["entered"] - count})
        part += entries
        count = step["entered"] + step["entry_count"]
    is_last = True
    for part, attempt in zip(reversed(parts), reversed(history), strict=True):
        left = attempt.get("transcript", [])
        part += [transcripts.unmarked(each) for each in left if is_last or transcripts.UNHEARD not in each]
        is_last = is_last and not part
    return parts


def _read(engine: Engine, run: Run, start: int, end: int, *, reverse: bool) -> Told:
    found: Told = []
    size = 0
    for step in _steps(engine, run, start, end, reverse):
        *before, last = blobs.unpack_json(engine, step["entries"])
        if None in last.values():
            last = transcripts.restored(last, blobs.unpack_json(engine, step["result"]))
        found.append((step, [*before, last]))
        if (size := size + len(str(found[-1][1]))) >= SHOWN:
            break
    return found


def _steps(engine: Engine, run: Run, start: int, end: int, reverse: bool) -> Iterator[Step]:
    if start < end:
        low, high = journal.position(start), journal.position(end - 1)
        steps = engine.table.query(journal.partition(run), low=low, high=high, reverse=reverse, page=_PAGE)
        yield from (step for step in steps if "entries" in step)
