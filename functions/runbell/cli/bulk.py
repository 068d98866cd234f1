"""Following a bulk operation from batch to batch, and saying no more of it than is known."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from runbell.cli.errors import Failure
from runbell.cli.output import Item, Output
from runbell.cli.target import Target, given

BY_ANOTHER = "by someone else or by a request whose reply was lost"
_REFUSALS = 10


@dataclass
class Tally:
    matched: int = 0
    done: int = 0
    already: int = 0
    """Found done, by someone else or by a request whose reply was lost."""
    refused: list[dict[str, str]] = field(default_factory=list)
    next: str | None = None
    chosen: int = 0
    left: dict[str, int] = field(default_factory=dict)
    left_words: dict[str, str] = field(default_factory=dict)
    as_of: str | None = None
    effect: str = ""
    holds: list[str] = field(default_factory=list)
    in_doubt: int = 0
    """The runs of a request that has had no answer."""

    @property
    def failed(self) -> int:
        return self.matched - self.done - self.already

    def note_refusals(self, reply: Item) -> None:
        self.refused = [*self.refused, *reply.get("refused", ())][:_REFUSALS]

    def shown(self) -> Item:
        return {
            name: getattr(self, name) for name in ("matched", "done", "already", "next", "refused", "left")
        }


def _plans(target: Target, route: str, query: Item, tally: Tally) -> Iterator[tuple[Item, Item]]:
    """Each batch's request with its dry run, for as long as the caller leaves a `next` in `tally`."""
    while True:
        yield query, target.call("POST", route, query | {"dry_run": True}, repeatable=True)
        if not tally.next:
            return
        query = query | given(cursor=tally.next, as_of=tally.as_of)


def follow(out: Output, batches: Iterator[None], tally: Tally, did: str) -> None:
    """To the end, or else says how far it came."""
    with out.progress() as progress:
        try:
            for _ in batches:
                if tally.next:
                    progress(f"{tally.matched} matched, {tally.done} {did}...")
        except (Failure, KeyboardInterrupt):
            if tally.done or tally.in_doubt:
                doubt = f", and up to {tally.in_doubt} more may have been" if tally.in_doubt else ""
                # Without it, the replays that have died meanwhile would be replayed in their turn.
                as_of = f" with --as-of {tally.as_of}" if tally.as_of else "."
                again = f"To go on, run the same command{as_of}"
                out.note(f"Stopped with {tally.done + tally.already} {did}{doubt}. {again}")
            raise


def on_runs(
    target: Target, verb: str, query: Item, tally: Tally, dry_run: bool, **options: bool
) -> Iterator[None]:
    """Adds each batch to `tally`, and yields. A batch is first chosen, so it is safe to send it again."""
    route = f"runs/{verb}"
    for _, plan in _plans(target, route, query | options, tally):
        tally.as_of = tally.as_of or query.get("as_of") or plan["as_of"]
        tally.note_refusals(plan)
        chosen = None if dry_run else plan["chosen"]
        while chosen:
            tally.in_doubt = len(chosen)
            step = target.call("POST", route, {"chosen": chosen, **options}, repeatable=True)
            tally.in_doubt, chosen = 0, step.get("rest")
            tally.done += step["done"]
            tally.already += step.get("already", 0)
            tally.note_refusals(step)
        tally.matched += plan["matched"]
        tally.chosen += len(plan["chosen"])
        tally.left = {name: tally.left.get(name, 0) + count for name, count in plan["left"].items()}
        tally.effect, tally.holds = plan["effect"], [*dict.fromkeys([*tally.holds, *plan.get("holds", ())])]
        tally.left_words, tally.next = plan["left_words"], plan["next"]
        yield


def make_runs(out: Output, target: Target, route: str, dry_run: bool, **query: object) -> Item:
    """Of events or occurrences. The API passes over those that have one, so it is safe to start again."""
    tally = Tally()

    def batches() -> Iterator[None]:
        for body, plan in _plans(target, route, query | {"dry_run": dry_run}, tally):
            tally.in_doubt = 0 if dry_run else plan["matched"]
            step = plan if dry_run else target.call("POST", route, body, repeatable=True)
            # A request that is sent again does not count what it did the first time. One that ran out of
            # time ends before its dry run did, and the difference is then still to do.
            already = max(plan["matched"] - step["matched"], 0) if step["next"] == plan["next"] else 0
            tally.in_doubt, tally.next = 0, step["next"]
            tally.matched += step["matched"] + already
            tally.done += step["done"]
            tally.already += already
            tally.note_refusals(step)
            yield

    follow(out, batches(), tally, "made")
    if tally.already:
        out.note(f"{tally.already} had just been made, {BY_ANOTHER}.")
    shown = {name: each for name, each in tally.shown().items() if name != "left"}
    return shown | {"done": tally.done + tally.already}
