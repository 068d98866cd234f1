"""Following a bulk operation from batch to batch, and saying no more of it than is known."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from runbell.cli.output import Item
from runbell.cli.target import Target

REFUSALS = 10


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

    def shown(self) -> Item:
        return {
            name: getattr(self, name) for name in ("matched", "done", "already", "next", "refused", "left")
        }


def on_runs(
    target: Target, verb: str, query: Item, tally: Tally, dry_run: bool, **options: bool
) -> Iterator[None]:
    """Adds each batch to `tally`, and yields. A batch is first chosen, so it is safe to send it again."""
    route = f"runs/{verb}"
    while True:
        plan = target.call("POST", route, query | options | {"dry_run": True}, repeatable=True)
        tally.as_of = tally.as_of or query.get("as_of") or plan["as_of"]
        tally.refused = [*tally.refused, *plan.get("refused", ())][:REFUSALS]
        chosen = None if dry_run else plan["chosen"]
        while chosen:
            tally.in_doubt = len(chosen)
            step = target.call("POST", route, {"chosen": chosen, **options}, repeatable=True)
            tally.in_doubt, chosen = 0, step.get("rest")
            tally.done += step["done"]
            tally.already += step.get("already", 0)
            tally.refused = [*tally.refused, *step.get("refused", ())][:REFUSALS]
        tally.matched += plan["matched"]
        tally.chosen += len(plan["chosen"])
        tally.left = {name: tally.left.get(name, 0) + count for name, count in plan["left"].items()}
        tally.effect, tally.holds = plan["effect"], [*dict.fromkeys([*tally.holds, *plan.get("holds", ())])]
        tally.left_words, tally.next = plan["left_words"], plan["next"]
        yield
        if not tally.next:
            return
        query = query | {"cursor": tally.next, "as_of": tally.as_of}
