"""What a crowd costs: a hundred triggers or sources, 500 open alerts, and an endpoint that hangs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median
from unittest.mock import patch

from runbell.core.store import feeds
from runbell.parsing.times import MINUTE, SECOND
from tests import crowds, shortcuts
from tests.benchmarks import costs, sample
from tests.benchmarks.meter import Usage, metering
from tests.benchmarks.rows import Row, amount
from tests.core.delivery import slots
from tests.core.delivery.support import register

PAGE, ALERTS, BACKLOG = 100, 500, 300
BUSY = [0, 1, 2]
_THREE = [crowds.PAGES[0], *crowds.PAGES[2:4]]
_UNWATCHED = "source: sN, expect_within: 7d"
"""Each look of a watch queries an index, which takes the emulator longer as the table grows."""
_FILTERS = {
    "a filtered trigger each": ({"trigger": f"{_UNWATCHED}, types: [order]"}, ("t", "")),
    "three filtered triggers each": (
        {
            "trigger": f"{crowds.SEVERAL['trigger']}, expect_within: 7d",
            "others": [f"{each}, expect_within: 7d" for each in crowds.SEVERAL["others"]],
        },
        ("tu", "v", ""),
    ),
}
"""Each shape, and the triggers that its events match in turn."""


@contextmanager
def _harness(count: int, **shape) -> Iterator:
    with (
        patch("sys.stdout"),
        sample.harness(crowds.yaml(count, module="bench_jobs", **shape), crowds.CODE) as h,
    ):
        yield h


def _measure(h, work: Callable[[], object]) -> tuple[Usage, int]:
    """With the bytes of DynamoDB's replies."""
    sizes = []

    def received(response_dict, **_) -> None:
        sizes.append(len(response_dict["body"]))

    events = h.engine.clients("dynamodb").meta.events
    events.register_first("before-parse.dynamodb", received)
    with metering(h.engine) as usage:
        work()
    events.unregister("before-parse.dynamodb", received)
    return usage, sum(sizes)


def _row(what: str, measured: tuple[Usage, int], at_most: int | None = None) -> Row:
    usage, size = measured
    units = f"{amount(usage.read_units)} read and {usage.write_units.total()} write units"
    return Row(what, usage.calls.total(), "calls", at_most, note=f"{amount(size / 1024, 'KB')}; {units}")


def _pages(h, paths=crowds.PAGES) -> dict[str, tuple[Usage, int]]:
    def get(path: str) -> None:
        h.engine.cache.clear()
        assert len(h.api("GET", f"/v1{path}&limit={PAGE}").json()["items"]) == PAGE

    return {f"`{path.rstrip('?')}`": _measure(h, lambda path=path: get(path)) for path in paths}


def _pass(h, runs: list[int], matches=("t",)) -> None:
    """They come 2,500 a minute, with nobody reading, and then 45 quiet minutes."""
    for start in range(0, len(runs), 2500):
        crowds.store(h, runs[start : start + 2500], matches)
        crowds.beats(h, 1)
    for _ in range(15):  # No gap is so long that the heartbeat takes it for an outage.
        h.advance("3m", outage=True)
        crowds.beats(h, 1)


def crowded_pages() -> Iterator[Row]:
    """Pages of a hundred, where three are busy and the rest have long been quiet

    Cards take about 12 calls, and one for each 100 runs that they show for the first time. A page shows up
    to 2,000 runs, and DynamoDB reads at most 100 items by key in a call. Only reading runs before anyone
    asks could meet the target there. The last row prices that, and it would not help a page that is opened
    just after a burst.
    """
    found = {}
    with _harness(PAGE, trigger=_UNWATCHED) as h:
        _pass(h, [*range(PAGE)] * 5)
        found["the very first read, after 5 runs each"] = _pages(h, _THREE)
    with patch.object(feeds, "begin"), _harness(PAGE, trigger=_UNWATCHED) as h:
        _pass(h, [*range(PAGE)] * 5)
        found["the very first read, if they are older than the feed"] = _pages(h, _THREE)
    with _harness(PAGE, trigger=_UNWATCHED) as h:
        register(h)
        _pass(h, [*range(PAGE)] * 25)
        found["the very first read, after 25 runs each"] = _pages(h, _THREE)
        _pass(h, BUSY * 400)
        few = found["the busy have had 1,200 runs"] = _pages(h)
        upkeep = _measure(h, lambda: _pass(h, BUSY * 3600))[0].write_units["feed"] / 10.8
        many = found["the busy have had 12,000 runs"] = _pages(h)
        _pass(h, [*range(PAGE)])
        one = found["each has had one run since"] = _pages(h, crowds.PAGES[:4])
        _pass(h, [*range(PAGE)] * 8)
        found["each has had 8 runs since"] = _pages(h, crowds.PAGES[:4])
        _pass(h, [*range(PAGE)] * 20)
        twenty = found["each has had 20 runs since"] = _pages(h, crowds.PAGES[:4])
        for n in range(PAGE):
            h.send(f"s{n}", "e", "propose")
        h.drain()
        found["each has a proposal waiting"] = _pages(h, crowds.PAGES[:1])
    for name, (shape, matches) in _FILTERS.items():
        with _harness(PAGE, **shape) as h:
            h.api("GET", "/v1/me")
            _pass(h, [*range(PAGE)] * 25, matches)
            found[f"{name}: the very first read"] = _pages(h, crowds.PAGES[2:4])
            _pass(h, BUSY * 400, matches)
            found[f"{name}: the busy have had 1,200 events"] = _pages(h, crowds.PAGES[2:4])
            crowds.store(h, [*range(PAGE)] * len(matches), matches)
            found[f"{name}: each has just had more"] = _pages(h, crowds.PAGES[2:4])
    for case, measured in found.items():
        yield from (_row(f"{path}, {case}", each, 20) for path, each in measured.items())
    growth = max(many[path][1] / few[path][1] for path in few)
    yield Row("The most that a page's bytes grow with ten times the runs", growth, "times", at_most=1.2)
    yield Row("Write units to keep the feed up, for a thousand runs", upkeep)
    more = twenty[f"`{crowds.PAGES[0]}`"][0].read_units - one[f"`{crowds.PAGES[0]}`"][0].read_units
    yield Row("To read a million runs ahead of their cards", costs.READ * more / (19 * PAGE), "$")


def _idle_minute(trouble: crowds.Trouble, *functions: str) -> tuple[Usage, int]:
    with _harness(ALERTS, **trouble.shape) as h:
        with shortcuts.taken():
            trouble.open(h, ALERTS)
        assert len({each["subject"] for each in h.alerts() if each["kind"] == trouble.kind}) == ALERTS
        h.advance("1m", outage=True)
        return _measure(h, lambda: [h.invoke(each) for each in functions])


def open_alerts() -> Iterator[Row]:
    """An idle minute with 500 alerts open

    The triggers of overlong waits are not idle: the tick visits each of their lines once a minute, and a
    worker tries it.
    """
    troubles = crowds.TROUBLES | crowds.SILENCES
    for name, trouble in troubles.items():
        yield _row(name.capitalize(), _idle_minute(trouble, "tick", "heartbeat"), 100)
    yield _row(
        "Overlong waits, without the tick's visits to their lines",
        _idle_minute(crowds.WAITING, "heartbeat"),
        100,
    )


def _play(
    takes: dict[str, int], backlog: list[str], duration: int, sent: range = range(0), *, fair: bool = False
) -> slots.Slots:
    with (
        patch("sys.stdout"),
        shortcuts.taken(),
        sample.harness(slots.yaml(takes).replace("jobs:job", "bench_jobs:job"), slots.CODE) as h,
    ):
        world = slots.Slots(h, takes, fair)
        world.propose(*backlog)
        world.play(duration, [(at, lambda: world.propose("well")) for at in sent])
    return world


def _cost(slow: bool) -> tuple[Usage, int]:
    """Of the deliver function, for a hundred."""
    with (
        patch("sys.stdout"),
        sample.harness(slots.yaml(["well"]).replace("jobs:job", "bench_jobs:job"), slots.CODE) as h,
    ):
        world = slots.Slots(h, {"well": 2 * SECOND if slow else 10})
        world.propose(*["well"] * 100)
        return _measure(h, lambda: list(iter(lambda: h.deliver("deliveries"), False)))


def slow_endpoints() -> Iterator[Row]:
    """Deliveries beside an endpoint that hangs, on two slots and a simulated clock

    The real handler plays in two slots, and a call to the table takes 5 ms. Each endpoint is a tenant of a
    fair queue, so expect AWS to lie between turns and first in, first out. Without turns, the wait is for
    the messages ahead and not for their endpoint: each takes a read and a write, which set its delivery
    aside.
    """
    sent = range(15 * SECOND, 3 * MINUTE, 7 * SECOND)
    backlog = ["stuck"] * BACKLOG + ["well"]
    for how, stuck in {"hangs": slots.HANG, "takes 2 s": 2 * SECOND}.items():
        takes, what = {"stuck": stuck, "well": 100}, f"A delivery behind {BACKLOG} for an endpoint that {how}"
        [first] = _play(takes, backlog, 2 * SECOND, fair=True).answered["well"]
        yield Row(f"{what}, if tenants take turns", first / SECOND, "s", 1)
        world = _play(takes, backlog, 190 * SECOND, sent)
        first, *later = (end - at for at, end in zip((0, *sent), world.answered["well"], strict=True))
        yield Row("The same, first in, first out", first / SECOND, "s")
        note = f"median {median(later):.0f} ms"
        yield Row("The slowest of those after it", max(later) / SECOND, "s", 1, note=note)
    for stuck in (0, 100):
        [first] = _play({"stuck": stuck, "well": 100}, backlog, 30 * SECOND).answered["well"]
        yield Row(
            f"Behind {BACKLOG} that are answered in {stuck} ms, first in, first out", first / SECOND, "s"
        )
    alone = _play({"well": 100}, ["well"] * BACKLOG, 40 * SECOND)
    assert len(alone.answered["well"]) == BACKLOG
    yield Row(
        "Deliveries a second to an endpoint that takes 100 ms", BACKLOG * SECOND / alone.answered["well"][-1]
    )
    yield _row("A hundred deliveries to a prompt endpoint", _cost(slow=False))
    yield _row("A hundred deliveries to a slow one", _cost(slow=True))


SECTIONS = {"crowded-pages": crowded_pages, "open-alerts": open_alerts, "slow-endpoints": slow_endpoints}
