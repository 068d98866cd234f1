import pytest

from runbell.core.alerting import alerts, watches
from runbell.core.store import feeds, sources
from tests import crowds
from tests.core.delivery.support import act, listed
from tests.crowds import FILTERED, SILENCES, TROUBLES, WAITING, beats
from tests.faults.promises import stored
from tests.support import counting, earlier_release, redeploy, told

SECRET = "a-secret-for-crowds"


@pytest.fixture
def troubled(app):
    def start(trouble, count=2):
        h = app(crowds.yaml(count, **trouble.shape), crowds.CODE, secrets={"orders": SECRET})
        trouble.open(h, count)
        assert len(ringing(h, trouble.kind)) == count
        return h

    return start


def ringing(h, kind):
    latest = {each["subject"]: each["NewStateValue"] for each in h.alerts() if each["kind"] == kind}
    return sorted(subject for subject, state in latest.items() if state == "ALARM")


def work(h):
    while h.deliver("runs"):
        pass


def dismiss(h):
    h.api("POST", f"/v1/runs/{h.runs('t0')[0]['id']}/dismiss")


ENDS = {
    "dead runs": dismiss,
    "escalations": dismiss,
    "approvals": lambda h: act(h, listed(h)[-1], "reject"),
    "silences": lambda h: h.send("s0", "e"),
    "rejections": lambda h: h.post("/hooks/default/s0", "{}", {"authorization": f"Bearer {SECRET}"}),
    "monitors": lambda h: h.post(f"/pings/default/m0/{SECRET}"),
    "schedules without a result": lambda h: h.api("POST", "/v1/triggers/t0/run"),
}


@pytest.mark.parametrize("name", TROUBLES)
@pytest.mark.faults
def test_open_alerts_cost_a_few_reads_and_one_resolves_within_the_minute(troubled, monkeypatch, name):
    trouble = TROUBLES[name]
    h = troubled(trouble, 8)
    with counting(h) as calls:
        beats(h, 1)
    assert calls.total() <= 22 and calls["UpdateItem"] == 2, "only the marks of the tick and the heartbeat"
    monkeypatch.setattr(alerts, "nudge", lambda *_: None)  # As if its process had died first.
    ENDS[name](h)
    work(h)
    beats(h, 1)
    assert [subject[1] for subject in ringing(h, trouble.kind)] == [*"1234567"]


@pytest.mark.parametrize("name", ["dead runs", "silences", "monitors"])
def test_reminders_still_go_out(troubled, name):
    h = troubled(TROUBLES[name], 1)
    h.advance("6h")
    assert len(told(h, TROUBLES[name].kind)) == 3


def test_an_alert_moves_on_to_its_next_cause_without_a_nudge(troubled, monkeypatch):
    h = troubled(TROUBLES["dead runs"], 1)
    h.send("s0", "e", "fail")
    h.drain()
    monkeypatch.setattr(alerts, "nudge", lambda *_: None)
    for run, left in zip(h.runs(), (["t0"], []), strict=True):
        h.api("POST", f"/v1/runs/{run['id']}/dismiss")
        beats(h, 1)
        assert ringing(h, "dead_run") == left
    assert stored(h, "standing") == []


def idle_cost(h):
    with counting(h) as calls:
        beats(h, 1)
    return calls.total()


@pytest.mark.parametrize("name", SILENCES)
def test_any_event_ends_a_silence_that_takes_no_call_of_its_own(troubled, name):
    h = troubled(SILENCES[name], 8)
    assert idle_cost(h) <= 24
    for n, (type, data) in enumerate([("unwanted", {}), ("paid", {}), ("unwanted", {"big": True})]):
        h.send(f"s{n}", type, {"big": False} | data)
    beats(h, 1)
    assert [subject[1] for subject in ringing(h, "silence")] == [*"34567"]


def test_an_event_that_took_a_cached_route_ends_the_silence_of_its_own_source(troubled):
    h = troubled(FILTERED)
    sources.get(h.engine, "default", "s0")
    cached = dict(h.engine.cache)
    redeploy(h, "source: s0", "source: s1")
    h.engine.cache |= cached
    h.advance("2s", outage=True)
    h.send("s0", "paid")
    beats(h, 1)
    assert (len(h.runs("t0")), ringing(h, "silence")) == (1, ["s1"])


def test_a_trigger_that_has_moved_on_does_not_keep_waking_the_silence_of_its_old_source(troubled):
    h = troubled(FILTERED)
    redeploy(h, "source: s0", "source: s1")
    beats(h, 2)
    h.send("s1", "paid")
    work(h)
    before = h.engine.table.get(watches.key("default", "silence", "s0"))
    beats(h, 1)
    assert ringing(h, "silence") == ["s0"]
    assert h.engine.table.get(watches.key("default", "silence", "s0")) == before


def test_a_silence_ends_while_the_release_before_may_still_be_accepting_events(troubled):
    h = troubled(FILTERED, 8)
    with earlier_release(h):
        h.deploy()
        beats(h, 14)
        h.send("s0", "unwanted")
    beats(h, 1)
    assert [subject[1] for subject in ringing(h, "silence")] == [*"1234567"]
    dear = idle_cost(h)
    beats(h, 6)
    assert idle_cost(h) == dear - 7


def test_a_silence_ends_even_when_the_feed_cannot_say(troubled, monkeypatch):
    h = troubled(TROUBLES["silences"])
    monkeypatch.setattr(feeds, "MAX_READ", 2)
    for source in ("s1", "s1", "s0"):
        h.send(source, "e")
    beats(h, 1)
    assert ringing(h, "silence") == []


@pytest.mark.faults
def test_a_run_that_the_index_never_showed_is_found_at_a_review(troubled, monkeypatch):
    h = troubled(TROUBLES["silences"], 1)
    monkeypatch.setattr(feeds, "_entries", lambda *_: [])
    h.advance("2h")
    h.advance("1m")
    for _ in range(36):
        h.send("s0", "e")
        h.advance("9m")
    assert ringing(h, "silence") == []


@pytest.mark.parametrize(
    "end", ["/v1/runs/RUN/cancel", "/v1/pause", "/v1/jobs/j/pause", "/v1/triggers/t0/pause"]
)
def test_an_overlong_wait_ends_with_its_run_or_a_pause(troubled, end):
    h = troubled(WAITING, 1)
    h.advance("1m", outage=True)
    with counting(h) as calls:
        h.invoke("heartbeat")
    assert calls["UpdateItem"] == 1 and not calls["TransactWriteItems"]
    h.api("POST", end.replace("RUN", h.runs()[-1]["id"]))
    beats(h, 1)
    assert ringing(h, "missing_result") == []


def test_a_watch_that_is_dropped_leaves_no_grounds(troubled):
    h = troubled(FILTERED, 1)
    assert len(stored(h, "standing")) == 1
    redeploy(h, "heartbeat: {expect_every: 10m}", "")
    beats(h, 1)
    assert (stored(h, "standing"), ringing(h, "silence")) == ([], [])
