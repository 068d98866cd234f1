from tests.api.conftest import Client


def test_a_pause_of_the_workspace_or_a_job_holds_runs_until_it_is_resumed(api, h):
    for scope in ("", "/jobs/work"):
        paused = api.post(f"{scope}/pause", {"reason": "audit"})
        assert paused["pause"] == {"by": "harness", "reason": "audit", "at": "2027-01-01T00:00:00Z"}
        assert (api.get("/jobs")["items"][0] if scope else api.get("/me"))["status"] == "paused"
        h.send("orders", "x")
        h.drain()
        assert h.runs()[-1]["reason"] == "paused"
        assert api.post(f"{scope}/resume")["pause"] is None
        h.drain()
        assert h.runs()[-1]["status"] == "succeeded"


def test_sources_show_arrivals_and_refusals_but_no_secret(api, h):
    for token in ("wrong", "hook-secret-value", "wrong"):
        h.advance("1s", outage=True)
        h.post("/hooks/default/hook", "{}", {"authorization": f"Bearer {token}"})
    sources = {each["name"]: each for each in api.all("/sources?limit=3")}
    assert list(sources) == ["cases", "hook", "orders", "spare"]
    hook = sources["hook"]
    assert (hook["url"], hook["rejections"]) == ("https://runbell.test/hooks/default/hook", 2)
    assert (hook["last_arrival_at"], hook["heartbeat"]["expect_every"]) == ("2027-01-01T00:00:02Z", "1h")
    refusals = api.all("/sources/hook/rejections?limit=1")
    assert [(each["at"][-3:], each["status"]) for each in refusals] == [("03Z", 401), ("01Z", 401)]
    assert "hook-secret-value" not in str([sources, refusals])


def test_usage_is_of_the_workspace_and_of_each_trigger(start):
    api = start("""
        budget: {daily: {runs: 9, cost_usd: 2}}
        sources: {s: {}}
        jobs: {work: {handler: "jobs:work"}}
        triggers: {a: {source: s, job: work}, b: {source: s, job: work}}
    """)
    api.h.send("s", "x", {"spend": 5})
    api.h.drain()
    daily = api.get("/usage")["workspace"]["daily"]
    assert (daily["runs"], daily["tokens"], daily["budget"]["cost_microusd"]) == (2, 10, 2_000_000)
    assert {each["name"]: each["hourly"]["tokens"] for each in api.all("/usage?limit=1")} == {"a": 5, "b": 5}


def test_alerts_are_listed_by_state_and_kind(api, h):
    for source in ("orders", "cases"):
        h.send(source, "x", {"fail": True})
        h.advance("1s")
    api.post("/runs/dismiss", {"status": "dead", "trigger": "on-order"})
    h.drain()
    shown = [(each["subject"], each["state"], each["owner"]) for each in api.all("/alerts?limit=1")]
    assert shown == [("on-case", "open", "ops@example.com"), ("on-order", "resolved", "ops@example.com")]
    assert [each["subject"] for each in api.all("/alerts?state=open&kind=dead_run")] == ["on-case"]
    assert api.all("/alerts?kind=silence") == []


ASKING = """
sources: {s: {}}
jobs: {j: {handler: "jobs:job", endpoints: [bank]}}
triggers: {t: {source: s, job: j}}
---
workspace: other
sources: {theirs: {}}
"""
ASK_OR_PROPOSE = """
def job(run):
    if run.event.type == "ask":
        return run.ask("chase", "Chase it?", timeout="1h")
    run.propose("bank", run.event.data)
"""


def test_counts_are_of_what_still_awaits_a_person(app):
    api = Client(h := app(ASKING, ASK_OR_PROPOSE))

    def counts(**options):
        shown = api.get("/counts", **options)
        return {name: f"{each['count']}{'' if each['exact'] else '+'}" for name, each in shown.items()}

    none = dict.fromkeys(("alerts", "proposals", "questions", "dead_deliveries"), "0")
    api.post("/endpoints", {"name": "bank", "url": "https://bank.example/pay"}, 201)
    h.receiver = lambda _: 400
    for number, type in enumerate(["pay"] * 10 + ["ask"] * 2):
        h.send("s", type, number)
    h.drain()
    assert counts() == none | {"alerts": "2", "proposals": "9+", "questions": "2"}
    assert counts(workspace="other") == none

    [lost] = api.get("/proposals?limit=1")["items"]
    api.post(f"/proposals/{lost['id']}/approve", {"payload_hash": lost["payload_hash"]})
    api.post(f"/questions/{h.questions()[0]['id']}/answer", {"value": "yes"})
    h.drain()
    assert counts() == {"alerts": "3", "proposals": "9", "questions": "1", "dead_deliveries": "1"}

    api.post(f"/proposals/{lost['id']}/dismiss")
    h.drain()
    h.advance("2h", outage=True)  # The question has lapsed, though it is still stored as open.
    assert counts() == none | {"alerts": "2", "proposals": "9"}


def test_process_does_the_due_work_with_no_tick(api, h):
    api.post("/triggers", {"name": "once", "at": "2027-01-01T01:00:00Z", "job": "work"}, 201)
    h.advance("2h", outage=True)
    assert api.post("/process", workspace="other") == {"due": 0}
    assert api.post("/process") == {"due": 1}
    assert h.deliver("timers") and h.deliver("runs")
    assert [each["status"] for each in h.runs()] == ["succeeded"]
    h.drain()
    assert (len(h.runs()), api.get("/triggers/once")["status"]) == (1, "disabled")
