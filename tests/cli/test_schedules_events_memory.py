import re

from tests.api.test_finding import CODE, YAML
from tests.support import config, states


def test_next_says_an_interval_in_words(runbell):
    line = "next --every 14d --start 2027-03-01T09:00 --timezone America/New_York --after 2027-01-01"
    assert runbell(f"{line} --count 2").out.splitlines() == [
        "Every 14 days at 09:00, from Mon 01 Mar 2027 (America/New_York)",
        "  2027-03-01T14:00:00Z  Mon 01 Mar 2027 09:00 EST",
        "  2027-03-15T13:00:00Z  Mon 15 Mar 2027 09:00 EDT",
    ]
    assert "--every with --start" in runbell("next --every 90m", code=2).err
    assert "at least 1m" in runbell("next --every 0s --start 2027-01-01", code=2).err


def test_an_interval_is_made_and_backfilled_and_memory_is_mended(stack, runbell):
    h = stack(config(), "def job(run):\n    run.memory[run.event.data] = run.event.time", token=True)
    runbell("""triggers create sync --job j --every 90m --start 2026-12-31T20:00 --data '"../a?b"'""")
    assert "3 occurrences matched" in runbell("triggers backfill sync --since 1d --dry-run").out
    assert "Made 3 runs" in runbell("triggers backfill sync --since 1d").out
    assert "No occurrence" in runbell("triggers backfill sync --since 1d").out
    h.drain()
    assert states(h) == ["succeeded"] * 3
    assert re.search(r'\.\./a\?b +"2026-12-31T23:00:00Z"', runbell("memory list j").out)
    (
        runbell("""memory set j -x '{"n": 1}'"""),
        runbell("memory set j .. -5"),
        runbell("memory delete j ../a?b"),
    )
    assert runbell("memory list j --json").json()["memory"] == {"-x": {"n": 1}, "..": -5}
    assert runbell("memory get j -x").json() == {"n": 1}
    assert "takes JSON" in runbell("memory set j a text", code=2).err


def test_events_cases_and_sources_say_what_happened(stack, runbell):
    h = stack(YAML, CODE, secrets={"hook": "hook-secret-value"}, token=True)
    h.send("orders", "refund", {"order": 7, "total": 5}, "r1")
    h.send("orders", "order.paid", {"order": 7, "total": 500, "fail": "audit"}, "p1")
    for id in ("open", "closed"):
        h.send("rows", "row", {"fail": "rows"}, id)
    for _ in range(31):
        h.post("/hooks/default/hook", "{}")
    h.drain()
    runbell("dismiss", h.runs("rows")[1]["id"])
    about = runbell("events --entity 7").out
    assert re.search(r"audit: run \S+ \(dead: failed\): no such account", about)
    assert "big: no run: this condition of `when` does not hold: data.total > `100`" in about
    assert "No stored event has that id" in runbell("events --id r2").out
    assert "events --id r1" in runbell("runs --event-id r1").out
    cases = " ".join(runbell("cases rows").out.split())
    assert re.search(r"closed dismissed: failed \$0.25 .* no such account open dead: failed", cases)
    assert cases.endswith("no such account (to do: replay or dismiss it)")
    sources = runbell("sources").out
    assert "at least 30 refusals" in sources and "failing, 1 failed pass" in sources
