import pytest

from runbell.aws.writes import Put, Update
from runbell.core.store import catalog, due, keys, places, run_items
from runbell.jobs import execution
from tests.support import config, hints, jobs, redeploy, send, start, states

DONE = ["succeeded"]
SPENDS = "def job(run):\n    with run.reserve(tokens=100):\n        run.spend(tokens=100)"


@pytest.mark.parametrize("where", ["trigger", "job"])
@pytest.mark.parametrize(
    ("before", "after", "started"),
    [
        ("rate: {runs: 2, per: 1d}", "", 6),
        ("rate: {runs: 2, per: 1d}", "rate: {runs: 4, per: 1d}", 4),
        ("rate: {runs: 2, per: 1d, key: data}", "", 6),
        ("rate: {runs: 2, per: 1d, key: data}", "rate: {runs: 5, per: 1d, key: data}", 5),
        ("budget: {daily: {runs: 2}}", "budget: {daily: {runs: 3}}", 3),
        ("budget: {daily: {tokens: 250}}", "budget: {daily: {tokens: 9000}}", 6),
    ],
)
def test_a_changed_rate_or_budget_reaches_waiting_runs_within_a_minute(app, where, before, after, started):
    h = app(config(**{where: before}), SPENDS)
    send(h, *["a"] * 6)
    h.advance("10m")
    assert states(h).count("succeeded") == 2
    redeploy(h, before, after)
    h.advance("59s")
    assert states(h).count("succeeded") == started


def test_so_does_the_workspaces_budget(app):
    h = app(config(top="budget: {daily: {tokens: 250}}"), SPENDS)
    send(h, *range(4))
    h.advance("10m")
    redeploy(h, "250", "9000")
    h.advance("59s")
    assert states(h) == DONE * 4


@pytest.mark.parametrize("where", ["trigger", "job"])
@pytest.mark.parametrize("before", ["limit: 1", "limit: 4, key: data"])
def test_so_does_a_concurrency_limit_or_key_while_its_holder_still_runs(app, where, before):
    h = app(config(**{where: f"concurrency: {{{before}}}"}))
    send(h, *["a"] * 4)
    assert len(start(h)) == 1
    redeploy(h, before, "limit: 4")
    h.advance("59s")
    assert states(h) == ["running"] + DONE * 3


def test_so_does_an_edit_through_the_api(app):
    h = app(config("types: [other]"))
    made = {"name": "u", "source": "s", "job": "j", "rate": {"runs": 1, "per": "1d", "key": "data"}}
    h.api("POST", "/v1/triggers", made)
    send(h, "a", "a")
    h.advance("10m")
    assert h.api("PATCH", "/v1/triggers/u", {"rate": {"runs": 2, "per": "1d", "key": "data"}}).status == 200
    h.advance("59s")
    assert states(h) == DONE * 2


def test_a_rate_that_is_added_holds_for_a_backlog(app):
    h = app(config("prompt: p"))
    h.api("POST", "/v1/pause")
    send(h, *range(4))
    h.drain()
    redeploy(h, "prompt: p", "rate: {runs: 1, per: 1h}")
    h.api("POST", "/v1/resume")
    h.advance("10m")
    assert states(h) == DONE + ["waiting:rate"] * 3


def test_a_budget_that_is_raised_during_an_attempt_does_not_hold_its_run(app):
    code = "MEANWHILE = []\n" + SPENDS.replace(
        "run):", "run):\n    while MEANWHILE:\n        MEANWHILE.pop()()"
    )
    h = app(config("budget: {daily: {tokens: 150}}"), code)
    send(h, 0, 1)
    first, second = hints(h)
    execution.work(h.engine, first)
    jobs().MEANWHILE.append(lambda: (redeploy(h, "150", "9000"), h.advance("10s")))
    execution.work(h.engine, second)
    h.drain()
    assert (states(h), h.alerts()) == (DONE * 2, [])


@pytest.mark.parametrize(
    "limit", [{"trigger": "rate: {runs: 1, per: 5m, key: data}"}, {"job": "rate: {runs: 1, per: 5m}"}]
)
def test_a_deploy_finds_the_runs_at_a_gate_that_the_first_release_took_for_idle(app, limit):
    h = app(config(**limit))
    send(h, *["a"] * 3)
    h.advance("1m")
    [second] = run_items.many(h.engine, "default", [h.runs()[1]["id"]]).values()
    # What release 0.1.0 writes when it is deployed again, and when it finds no ticket at a gate.
    h.engine.table.write(Put(catalog.WORKSPACES, {"names": ["default"]}))
    h.engine.table.write(Update(places.gate_key("default", keys.gate_id(second["waits_at"])), due.CLEAR))
    h.advance("6m")
    assert states(h) == DONE + ["waiting:rate"] * 2

    h.deploy()
    h.advance("1m")
    assert sorted(states(h)) == DONE * 2 + ["waiting:rate"]
    h.advance("5m")
    assert states(h) == DONE * 3


def test_that_deploy_keeps_the_order_within_a_key(app):
    code = (
        "def job(run):\n    if run.event.data['n'] == 0 and run.now.minute < 5:\n        run.postpone('5m')\n"
    )
    code += "    run.memory['order'] = [*run.memory.get('order', []), run.event.data['n']]"
    h = app(config("concurrency: {limit: 4, key: type}"), code)
    send(h, *({"n": n} for n in range(4)))
    h.advance("1m")
    h.engine.table.write(Put(catalog.WORKSPACES, {"names": ["default"]}))
    h.deploy()
    h.advance("5m")
    assert h.api("GET", "/v1/jobs/j/memory").json()["memory"] == {"order": [0, 1, 2, 3]}
