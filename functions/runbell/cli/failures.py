"""Runs summed up, so that four hundred failures read as the two or three causes that they have."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal

from typer import Option

from runbell.cli import options
from runbell.cli.errors import NotFound, UsageError
from runbell.cli.output import Item, Output, plural, shorten, state, when
from runbell.cli.target import Target, path

By = Literal["error", "status", "trigger", "job"]
MOST = 10_000


@dataclass
class Summary:
    """Adds up pages, which come newest first, so each sample is its group's latest."""

    read: int = 0
    replaced: int = 0
    next: str | None = None
    as_of: str | None = None
    left_words: dict[str, str] = field(default_factory=dict)
    _groups: dict[object, Item] = field(default_factory=dict)

    @property
    def groups(self) -> list[Item]:
        return sorted(self._groups.values(), key=lambda each: -each["count"])

    def add(self, key: object, part: Item) -> None:
        if (group := self._groups.setdefault(key, part)) is part:
            return
        group["count"] += part["count"]
        group["first_at"] = part["first_at"]
        for name in group.keys() & {"triggers", "left"}:
            group[name] = {**group[name], **(Counter(group[name]) + Counter(part[name]))}


def sum_up(target: Target, by: By, query: Item, limit: int, cursor: str | None = None) -> Iterator[Summary]:
    """The same summary after each page. The API counts unresolved failures, and names every run's cause."""
    summary = Summary()
    if by == "error" and query.get("unresolved"):
        for page in target.pages("failures", 0, cursor, **query):
            for cause in page["items"]:
                summary.read += cause["count"]
                summary.add(cause["id"], cause)
            summary.replaced += page["replaced"]
            summary.left_words = page["left_words"]
            summary.next, summary.as_of = page["next"], summary.as_of or page["as_of"]
            yield summary
            if limit and summary.read >= limit:
                return
        return
    for page in target.pages("runs", limit, cursor, **query):
        for key, part in _each_alone(page["items"], by):
            summary.add(key, part)
        summary.read, summary.next = summary.read + len(page["items"]), page["next"]
        yield summary


def _each_alone(runs: Iterable[Item], by: By) -> Iterator[tuple[object, Item]]:
    for run in runs:
        part = {"status": run["status"], "reason": run["reason"], by: run[by], "count": 1}
        part |= {"triggers": {run["trigger"]: 1}, "sample": run["id"], "sample_error": run["error"]}
        part |= {"first_at": run["created_at"], "last_at": run["created_at"]}
        if by != "error":
            yield (state(run), run[by]), part
        elif run["cause"]:
            yield run["cause"], part | {"id": run["cause"], "error": run["cause_text"]}


def check_names(target: Target, filters: options.RunFilters) -> None:
    """A mistyped name must not read as "nothing is wrong"."""
    if filters.trigger is not None:
        target.get(path("triggers", filters.trigger))
    if filters.job is not None and all(each["name"] != filters.job for each in target.items("jobs")):
        raise NotFound(f"there is no job {filters.job!r}")


def left_in_words(left: Item, words: dict[str, str]) -> str:
    return ", ".join(f"{left[name]} {said}" for name, said in words.items() if left.get(name))


def settling(target: Target, actions: Iterable[Item]) -> list[str]:
    answers = ("--happened", "--did-not-happen")
    return [target.command("settle", each["job"], each["key"], flag) for each in actions for flag in answers]


def failures(
    out: Output,
    target: Target,
    filters: options.RunFilters,
    limit: Annotated[
        int, Option(min=0, metavar="N", help="Stop once so many are counted; 0 for all.")
    ] = MOST,
) -> None:
    """Sum up unresolved runs by cause, with what is left to do."""
    if filters.id is not None:
        raise UsageError("This takes filters. For one run, use `runbell runs ID`.")
    filters.unresolved = True
    show(out, target, filters, "error", limit)


def show(out: Output, target: Target, filters: options.RunFilters, by: By, limit: int) -> None:
    with out.progress() as progress:
        for summary in sum_up(target, by, filters.query(), limit):
            if summary.next and summary.read >= 500:
                progress(f"Read {summary.read} runs...")
    if not summary.read:
        check_names(target, filters)
    groups = summary.groups
    out.result({"items": groups, "runs": summary.read, "complete": not summary.next})
    total, noun = sum(each["count"] for each in groups), "failure" if by == "error" else "run"
    found = f"{plural(total, noun)} in {plural(len(groups), 'group')}." if groups else f"No {noun}s."
    out.line(f"At least {found}" if groups and summary.next else found)
    if summary.replaced:
        out.line(f"Left out: {plural(summary.replaced, 'earlier run')} of events whose replay failed too.")
    for group in groups:
        out.line()
        out.line(f"{group['count']:>5}  {shorten(group[by] or state(group), 300)}")
        counts: Counter[str] = Counter(group["triggers"])
        triggers = shorten([f"{name} ({count})" for name, count in counts.most_common()])
        made = f"first {when(group['first_at'])}, last {when(group['last_at'])}"
        left = left_in_words(group.get("left", {}), summary.left_words)
        said = {"status": state(group), "left": left, "triggers": triggers}
        out.fields(said | {"made": made, "cause": group.get("id"), "sample": group["sample"]}, 7)
    if groups:
        unsettled = [each for group in groups for each in group.get("unsettled", ())]
        out.suggest(target.command("runs", groups[0]["sample"]), *settling(target, unsettled[:1]))
    if summary.next:
        out.note(f"Only the latest {summary.read} runs were read: raise --limit, or give 0 for all.")
