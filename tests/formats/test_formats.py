"""What a released version stored opens whole in this one. Each `v*.json.gz` is such a table."""

import json
import re
import shutil

import pytest

from runbell.aws.table import FORMAT
from runbell.core.store.errors import Conflict
from runbell.testing import Harness
from runbell.testing.runners import Runners
from tests.core.delivery.support import listed
from tests.core.sending.support import HOOK, publishes
from tests.formats import stored
from tests.jobs.loopback import Say
from tests.support import emitted, redeploy, replay, states


def holds(now, then):
    """A later release may add fields to an answer, but not change or drop one."""
    if isinstance(then, dict):
        return isinstance(now, dict) and all(
            name in now and holds(now[name], each) for name, each in then.items()
        )
    if isinstance(then, list):
        return isinstance(now, list) and len(now) == len(then) and all(map(holds, now, then))
    return now == then


def since(first, *, quick=False):
    """Each format that has such a sample. If it is `quick`, today's is tried by `make test` too."""
    versions = range(first, FORMAT + 1)
    marks = {n: () if quick and n == FORMAT else pytest.mark.faults for n in versions}
    return pytest.mark.parametrize("version", [pytest.param(n, marks=marks[n]) for n in versions])


def changed_answers(h, table):
    answers = stored.answers(h)
    return [path for path, then in table["answers"].items() if not holds(answers[path], then)]


@since(1, quick=True)
def test_a_stored_table_opens_and_its_work_goes_on(version, failures):
    table = stored.read(stored.HERE / f"v{version}.json.gz")
    with Harness(stored.APP, now=table["now"], secrets=stored.SECRETS) as h:
        stored.restore(h, table)
        assert changed_answers(h, table) == []

        h.deploy()
        paid = next(run["result"] for run in h.runs("worked") if run["result"] == run["id"])
        assert (stored.hook(h, "first", "a"), stored.hook(h, "third", "a")) == ("duplicate", "accepted")
        h.send("work", "now", {"do": "pay", "key": "again"})
        h.api("POST", "/v1/jobs/job/actions/lost/settle", {"happened": True, "result": "by hand"})
        h.api("POST", "/v1/triggers/held/resume")
        h.advance("90m")
        assert states(h, "hooked") == ["succeeded"] + ["skipped:cooldown"] * 2
        assert states(h, "burst") == ["succeeded", "skipped:debounce"]
        assert [state for state in states(h, "worked") if state != "succeeded"] == ["dead:error"]
        assert {"by hand", paid} < {run["result"] for run in h.runs("worked")[3:]}
        for trigger, count in {"rated": 2, "held": 1, "polled": 2, "hourly": 2, "made": 1}.items():
            assert states(h, trigger) == ["succeeded"] * count
        counted = [run["result"] for run in h.runs() if isinstance(run["result"], int)]
        assert len(set(counted)) == len(counted), "memory went on from where it was"


@pytest.mark.parametrize(
    "version", [1, *(pytest.param(n, marks=pytest.mark.faults) for n in range(2, FORMAT + 1))]
)
def test_what_a_postponed_run_asked_for_takes_effect_once_even_across_a_rename(version, failures, tmp_path):
    """Format 1 held a run's emits and proposals back until it succeeded."""
    table = stored.read(stored.HERE / f"v{version}-paging.json.gz")
    assert sum("carried" in item for item in table["items"]) == (3 if version == 1 else 0)
    app = shutil.copytree(stored.PAGING.parent, tmp_path / "app") / "runbell.yaml"
    with Harness(app, now=table["now"], secrets=stored.SECRETS) as h:
        stored.restore(h, table)
        assert states(h) == ["dead:failed", "waiting:postponed", "dead:failed"]
        with pytest.raises(Conflict, match="renamed_from: pager"):
            redeploy(h, "pager", "reader")
        redeploy(h, "pager: {", "reader: {renamed_from: pager, ", "job: pager", "job: reader")
        redeploy(h, "rows: {}", "lines: {renamed_from: rows}")
        sent = [stored.notify(h, type) for type in ("paid", "refunded", "refunded", "paid")]
        assert sent == ["duplicate", "accepted", "duplicate", "duplicate"]
        h.advance("5m")
        assert replay(h).status == 201
        h.advance("1h")
        assert states(h) == ["dead:failed", "succeeded"] * 2
        wanted = sorted(f"{book} {part}" for book in ("dies", "waits") for part in ("began", 0, 1, 2, 3))
        assert sorted(emitted(h, "lines")) == sorted(each["payload"] for each in listed(h)) == wanted


@since(3)
def test_waiting_letters_are_sent_and_an_open_digest_ends(version, failures):
    table = stored.read(stored.HERE / f"v{version}-letters.json.gz")
    with Harness(stored.LETTERS, now=table["now"], secrets=stored.SECRETS) as h:
        stored.restore(h, table)
        answers, seen = stored.answers(h), publishes(h)
        kept = [path for path, then in table["answers"].items() if "error" not in then or "id" in then]
        assert [path for path in kept if not holds(answers[path], table["answers"][path])] == []
        assert answers["events?source=hook"]["items"][0]["data"] == {"name": "Zoë"}

        h.set_secret("ops", HOOK)
        h.send("hook", "greet", {"name": "new"})
        h.api("POST", "/v1/runs/dismiss", {"status": "escalated"})
        h.advance("30m")
        first = h.runs("greet")[0]["id"]
        for address, earlier in (("ann@example.com", ()), ("slack:ops", range(11))):
            told = "".join(each.text for each in h.messages(address))
            assert re.findall(rf"Hello (\w+), after {first}", told) == [*map(str, earlier), "held", "new"]
        assert "OK: digest: all resolved" in [each.subject for each in seen]


@since(4)
def test_durable_runs_go_on_from_their_steps(version, failures):
    table = stored.read(stored.HERE / f"v{version}-durable.json.gz")
    with Harness(stored.DURABLE, now=table["now"], secrets=stored.SECRETS) as h:
        stored.restore(h, table)
        assert changed_answers(h, table) == []

        h.deploy()
        h.send("paid", "paid", 2, entity="late")
        h.answer(h.questions()[0]["id"], "yes")
        h.advance("40m")
        replay(h, 4)
        h.advance("20m")
        results = [run["result"] for run in h.runs("flow") if run["status"] != "dead"]
        assert results == [[0, True, given] for given in (1, 2, "yes", [0, 30], None)]


@since(5)
def test_a_runner_goes_on_with_the_attempt_that_it_holds(version, failures):
    table = stored.read(stored.HERE / f"v{version}-pooled.json.gz")
    with Harness(stored.POOLED, now=table["now"], secrets=stored.SECRETS) as h:
        stored.restore(h, table)
        assert changed_answers(h, table) == []

        h.runners = Runners(h)  # The token of the first went with the table.
        h.deploy()
        stored.operate(h, len(stored.BEGUN), *stored.BEGUN[-1])  # Its reply was lost.
        memory = {"read": ["n"], "listed": False, "changes": {"n": "1"}}
        assert stored.operate(h, len(stored.BEGUN) + 1, "keep_step", stored.STEP, 1, False, memory, []) == {}
        report = json.dumps({"ending": {"kind": "succeeded", "result": "done"}, "log": ""})
        stored.as_runner(h, f"claims/{stored.CLAIM}/finish", {"parcel": [f"={report}"], "secrets": []})
        h.drain()
        assert [(run["result"], run["usage"]["tokens"]) for run in h.runs()] == [("done", 4), (1, 0), (1, 0)]
        assert emitted(h) == ["x" * 100]


@since(5)
def test_agents_go_on_from_their_kept_calls(version, failures):
    """Their steps are pydantic-ai's records, so this also holds each later release of that to them."""
    table = stored.read(stored.HERE / f"v{version}-agent.json.gz")
    with stored.conversing(Say("Done."), now=table["now"]) as (h, requests):
        stored.restore(h, table)
        assert changed_answers(h, table) == []

        h.deploy()
        h.answer(h.questions()[0]["id"], "approve")
        h.advance("15m")
        assert [run["result"] for run in h.runs()] == ["Done."] * 2
    told = [[m["content"] for m in each.body["messages"] if m["role"] == "tool"] for each in requests]
    assert (told[0], told[1][::2]) == (["refunded 2 at 2"], ['{"order":1,"at":0}', "refunded 1 at 0"])


@since(6)
def test_a_backfill_and_its_interval_go_on(version, failures):
    table = stored.read(stored.HERE / f"v{version}-scheduled.json.gz")
    with Harness(stored.SCHEDULED, now=table["now"], secrets=stored.SECRETS) as h:
        stored.restore(h, table)
        assert changed_answers(h, table) == []

        h.deploy()
        assert h.api("POST", "/v1/triggers/often/backfill", stored.SPAN).json()["matched"] == 0
        h.advance("20m")
        assert [run["result"] for run in h.runs()] == [
            [time, "eu", 7] for time in ("19:40", "21:10", "22:40", "00:10")
        ]
        assert len(h.api("GET", "/v1/events?entity=in_1").json()["items"]) == 1
