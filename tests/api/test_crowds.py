"""Pages of many triggers, sources and events are read from summaries, and must say what queries would."""

import random
from unittest.mock import patch

import pytest

from runbell.core.delivery import proposals
from runbell.core.deploy import apply
from runbell.core.intake import events
from runbell.core.operate import summaries
from runbell.core.store import feeds, sources
from runbell.parsing.draft import Draft
from runbell.parsing.times import MINUTE, format_time
from runbell.testing import Harness
from tests import crowds
from tests.core.delivery.support import act, listed, register
from tests.core.store import shapes
from tests.crowds import PAGES, beats, store
from tests.faults.promises import stored
from tests.formats import stored as released
from tests.support import counting, earlier_release, expire, redeploy

pytestmark = pytest.mark.faults
COUNT = 8


@pytest.fixture
def crowd(app):
    def start(count=COUNT, more="", **shape):
        h = app(crowds.yaml(count, **shape) + more, crowds.CODE)
        register(h)
        h.advance("2m")
        return h

    return start


def read(h, path, limit=100):
    first = page = h.api("GET", f"/v1{path}&limit={limit}").json()
    while page["next"]:
        page = h.api("GET", f"/v1{path}&limit={limit}&cursor={page['next']}").json()
        first["items"] += page["items"]
    return first["items"]


def check(h, paths=PAGES[:4], limit=100):
    for path in paths:
        with patch.object(feeds, "FEW", 1000), patch.object(proposals, "_FEW", 1000):
            queried = read(h, path, limit)
        assert read(h, path, limit) == queried, path


def cost(h, path):
    h.engine.cache.clear()
    with counting(h) as calls:
        assert len(h.api("GET", f"/v1{path}&limit=100").json()["items"]) == 100
    return calls.total()


def test_a_page_of_a_hundred_takes_at_most_twenty_calls(crowd):
    h = crowd(100)
    store(h, [*range(100)] * 3)
    assert {path: calls for path in PAGES if (calls := cost(h, path)) > 20} == {}
    store(h, [0, 1, 2] * 200 + [*range(0, 100, 2)])
    beats(h, 3)
    for n in range(10):
        h.send(f"s{n}", "e", "propose")
    h.advance("2h")
    assert {path: calls for path in PAGES if (calls := cost(h, path)) > 20} == {}
    check(h, PAGES[:3])


@pytest.mark.parametrize(
    ("shape", "matches"), [(crowds.SEVERAL, ("tu", "v", "")), ({"trigger": None}, ("",))]
)
def test_sources_cost_no_more_for_what_their_triggers_leave(crowd, shape, matches):
    h = crowd(100, **shape)
    store(h, range(100), matches)
    check(h, PAGES[2:4])
    store(h, [*range(100)] * 3, matches)
    assert {path: calls for path in PAGES[2:4] if (calls := cost(h, path)) > 20} == {}
    check(h, PAGES[2:3])


def queried(h, path):
    """The triggers and sources whose own runs or events a page reads by a query."""
    with patch.object(h.engine.table, "query", wraps=h.engine.table.query) as query:
        read(h, path)
    partitions = (call.args[0].split("#") for call in query.call_args_list)
    return {words[2] for words in partitions if len(words) == 3 and words[1] in ("run", "event")}


@pytest.mark.parametrize("path", [PAGES[0], *PAGES[2:4]])
def test_the_very_first_read_needs_no_query_for_each(crowd, path):
    h = crowd()
    store(h, [*range(COUNT - 1), *[0] * 3])
    h.advance("35m")
    assert queried(h, path) == set()
    check(h, [path])


@pytest.mark.parametrize("cause", ["a reader", "a flood"])
def test_the_heartbeat_follows_a_feed_each_minute_only_once_there_is_cause(crowd, monkeypatch, cause):
    monkeypatch.setattr(feeds, "FOLD", 3)
    h, topic = crowd(), feeds.Topic("default", "runs")
    store(h, [0] * (3 if cause == "a flood" else 2))
    assert feeds.keep_up(h.engine) == {}
    h.advance("30m", outage=True)
    assert topic in feeds.keep_up(h.engine), "or runs could expire unseen"
    if cause == "a reader":
        assert feeds.keep_up(h.engine) == {}
        read(h, PAGES[0])
    assert topic in feeds.keep_up(h.engine)


def test_triggers_made_through_the_api_need_no_query_once_there_are_more_than_a_few(crowd):
    h = crowd(1)
    store(h, [0])
    h.advance("10m")
    for n in range(1, COUNT):
        assert h.api("POST", "/v1/triggers", {"name": f"t{n}", "job": "j", "source": "s0"}).status == 201
    h.send("s0", "e")
    h.advance("10m")
    assert queried(h, PAGES[0]) == {"t0"}
    check(h, PAGES[:1])


def test_a_source_and_a_trigger_that_return_from_the_archive_keep_what_they_had_before_the_feed(crowd):
    h = crowd(1)
    store(h, [0])
    redeploy(h, "s0", "other", "t0", "another")
    h.advance("10m")
    h._path.write_text(crowds.yaml(COUNT))
    h.deploy()
    check(h)
    assert len(read(h, "/events?")) == 1


def test_only_an_event_without_a_run_is_indexed(crowd):
    h = crowd(1, trigger="source: sN, types: [paid]")
    for type in ("paid", "other"):
        h.send("s0", type)
    assert {each["type"]: "list" in each for each in stored(h, "event")} == {"paid": False, "other": True}


def _anything(h, chance):
    n, runs = chance.randrange(COUNT), h.api("GET", "/v1/runs?limit=30").json()["items"]
    match chance.choice(
        ["send"] * 4
        + ["flood", "repair", "fire", "run", "proposal", "pause", "route", "move", "time", "time"]
    ):
        case "send":
            data = chance.choice(["ok", "fail", "escalate", "unknown", "postpone", "propose"])
            for each in chance.sample(range(COUNT), chance.choice([1, 1, 5])):
                h.send(f"s{each}", chance.choice(["paid", "other"]), data)
        case "flood":
            store(h, [n] * chance.choice([5, 19, 21, 45]), chance.choice([["t"], ["t", "", "tu"]]))
        case "repair":
            source = sources.get(h.engine, "default", f"s{n}", age=0)
            events.accept(h.engine, source, [Draft("paid", b"1", 1, id=h.engine.stamp())], via="cross_check")
        case "fire":
            h.api("POST", f"/v1/triggers/t{n}/{chance.choice(['run', 'test', 'test'])}")
        case "run" if runs:
            run = chance.choice(runs)
            h.api("POST", f"/v1/runs/{run['id']}/{chance.choice(['replay', 'dismiss', 'cancel'])}")
            h.api("POST", f"/v1/jobs/j/actions/{run['event_id']}/settle", {"happened": True})
        case "proposal" if waiting := listed(h, "proposed"):
            act(h, chance.choice(waiting), "reject")
        case "pause":
            h.api("POST", f"/v1/triggers/t{n % 2}/{chance.choice(['pause', 'resume'])}")
        case "route":
            swap = ["t0: {job: j, source: s0", "t0: {job: j, source: s1"]
            redeploy(h, *(swap if swap[0] in h._path.read_text() else swap[::-1]))
            h.send("s0", "paid")
        case "move":
            fields = {"source": f"s{n}", "types": [chance.choice(["paid", "other"])]}
            h.api("POST", "/v1/triggers", {"name": "roving", "job": "j", **fields})
            h.send(f"s{n}", "paid")
            h.api(chance.choice(["PATCH", "PATCH", "DELETE"]), "/v1/triggers/roving", fields)
        case "time":
            h.advance(chance.choice(["2m", "25m", "50m", "4d"]), outage=chance.random() < 0.5)
            expire(h)
    if chance.random() < 0.7:
        h.drain()


@pytest.mark.parametrize("seed", [1, 2])
def test_whatever_happens_the_pages_say_what_queries_would(crowd, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(feeds, "FOLD", 10)
    monkeypatch.setattr(feeds, "MAX_KEPT", chance.choice([30, 5000]))
    monkeypatch.setattr(summaries, "_WORTH_STORING", chance.choice([1, 50]))
    shape = {"trigger": "source: sN, types: [paid]", "others": ["source: sN, when: data == 'ok'"]}
    h = crowd(top=f"retention: {chance.choice(['1h', '30d'])}", **shape)
    for _ in range(40):
        _anything(h, chance)
        since = f"/events?since={format_time(h.now - 30 * MINUTE)}"
        check(h, [chance.choice([*PAGES[:4], since])], chance.choice([30, 100]))
    check(h)
    for item in stored(h, None):
        shapes.check(item)


def test_no_run_or_event_is_passed_over_when_more_came_than_the_feed_keeps(crowd):
    h = crowd()
    check(h)
    store(h, [0] * 30)
    for _ in range(5):
        h.api("POST", "/v1/triggers/t0/test")
    h.advance("35m")
    check(h)


def test_a_source_that_was_filtered_for_a_while_loses_no_event(crowd):
    h = crowd()
    check(h)
    before = redeploy(h, "source: s0}", "source: s0, types: [paid]}")
    h.send("s0", "other")
    h._path.write_text(before)
    h.deploy()
    check(h)


def test_events_are_found_by_a_trigger_that_has_since_moved_twice_and_been_archived(crowd):
    h = crowd(trigger=None)
    check(h)
    assert h.api("POST", "/v1/triggers", {"name": "roving", "job": "j", "source": "s0"}).status == 201
    for n in range(3):
        h.send(f"s{n}", "e")
        h.advance("3m")
        h.api("PATCH", "/v1/triggers/roving", {"source": f"s{n + 1}"})
    h.api("DELETE", "/v1/triggers/roving")
    assert len(h.runs("roving")) == 3
    check(h)


def test_events_are_found_while_a_failed_deploy_has_moved_a_trigger_but_not_its_route(crowd):
    h = crowd()
    check(h)
    with patch.object(apply, "_route", side_effect=OSError), pytest.raises(OSError):
        redeploy(h, "source: s0", "source: s1")
    h.advance("5m")
    h.send("s0", "e")
    check(h, PAGES[3:4])
    redeploy(h, "source: s0", "source: s1")
    check(h)


def test_events_that_the_release_before_did_not_index_are_shown(crowd):
    h = crowd(trigger=None)
    check(h)
    with earlier_release(h):
        h.send("s0", "e")
        check(h)
        h.deploy()
        h.advance("14m")
        check(h)
        h.send("s1", "e")
    check(h)
    h.advance("8m")
    check(h)
    with counting(h) as calls:
        assert len(read(h, "/events?")) == 2
    assert calls["Query"] == 2, "only the feed's"


def test_a_run_that_had_ended_is_shown_as_it_now_is(crowd):
    h = crowd(top="retention: 1h")
    for data in ("unknown", "fail", "ok", "ok"):
        h.send("s0", "e", data)
    h.drain()
    check(h)
    unknown, dead, good, _ = h.runs()
    h.api("POST", f"/v1/jobs/j/actions/{unknown['event_id']}/settle", {"happened": True})
    h.advance("20m")
    check(h)
    h.api("POST", f"/v1/runs/{dead['id']}/dismiss")
    h.api("POST", f"/v1/runs/{good['id']}/replay")
    for _ in range(3):
        h.advance("25m")
        check(h)


def test_proposals_are_counted_however_they_are_spread(crowd):
    h = crowd()
    for numbers in ([0, 0], range(6), [1] * 60):
        for n in numbers:
            h.send(f"s{n}", "e", "propose")
        h.drain()
        act(h, listed(h, "proposed")[0], "reject")
        check(h, PAGES[:1])
    assert [each["pending_proposals"] for each in read(h, PAGES[0])] == [0, 0, 0, 1, 1, 1, 60, 2]


def test_runs_that_the_tick_makes_late_are_not_missed(crowd):
    h = crowd(more="".join(f"  wide{n}: {{job: j, source: s0}}\n" for n in range(events.MAX_DIRECT_RUNS)))
    check(h)
    h.send("s0", "e")
    h.advance("40m", outage=True)
    check(h)  # This folds the feed, while the event has no run yet.
    h.drain()
    assert all(each["last_run"] for each in read(h, "/triggers?") if each["source"] == "s0")


def test_an_event_whose_run_came_and_went_while_the_heartbeat_was_down_is_still_seen(crowd):
    h = crowd(top="retention: 1h")
    check(h)
    for n in range(COUNT):
        h.send(f"s{n}", "e")
    h.drain()
    h.advance("2h", outage=True)
    expire(h)
    check(h)


def test_a_flood_too_large_to_read_is_answered_by_queries_until_the_heartbeat_catches_up(crowd, monkeypatch):
    monkeypatch.setattr(feeds, "MAX_READ", 30)
    h = crowd()
    check(h)
    store(h, [0] * 70 + [1])
    check(h)
    beats(h, 4)
    assert feeds.read(h.engine, feeds.Topic("default", "events")).rest is not None
    check(h)


def test_what_the_index_never_showed_is_found_by_later_reads(crowd, monkeypatch):
    h = crowd()
    check(h)
    monkeypatch.setattr(feeds, "_entries", lambda *_: [])
    store(h, range(COUNT))
    h.advance("61m")
    seen = [sum(bool(each["last_run"]) for each in read(h, "/triggers?")) for _ in range(COUNT)]
    assert seen == [*range(1, COUNT + 1)]


def test_a_renamed_trigger_and_source_keep_their_history(crowd):
    h = crowd()
    store(h, range(COUNT))
    check(h)
    redeploy(
        h, "t0: {", "u: {renamed_from: t0, ", "s0: {", "in: {renamed_from: s0", "source: s0", "source: in"
    )
    h.send("in", "e")
    check(h)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_released_table_answers_the_same_from_summaries(version, failures, monkeypatch):
    monkeypatch.setattr(feeds, "FEW", 0)
    table = released.read(released.HERE / f"v{version}.json.gz")
    with Harness(released.APP, now=table["now"], secrets=released.SECRETS) as h:
        released.restore(h, table)
        check(h), check(h)
        h.deploy()
        h.advance("22m", outage=True)
        check(h), check(h)
        assert {each["pk"] for each in stored(h, "summary")} == {
            "default#summary#runs",
            "default#summary#events",
        }
