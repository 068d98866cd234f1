import json

import pytest

from runbell.core.deploy import apply
from runbell.testing.examples import ExamplesError, run_examples
from tests.jobs.loopback import Model, Say, call, serving

pytestmark = pytest.mark.on_both_hosts

YAML = """
sources: {in: {}, out: {}}
jobs:
  j: {handler: "jobs:job", examples: examples, connections: [crm], endpoints: [bank]}
  next: {handler: "jobs:downstream"}
triggers:
  first: {source: in, types: [a], job: j, cooldown: {period: 1d, key: data.absent}, debounce: {period: 1h}}
  second: {source: in, types: [b], job: j, prompt: Second.}
  nightly: {cron: "@daily", job: j}
  onward: {source: out, job: next}
"""
CODE = """
import pathlib
from runbell import Fail
from runbell import Retry
calls = []

def job(run):
    do = run.event.data.get("do") if isinstance(run.event.data, dict) else None
    if do == "count":
        calls.append(1)
        run.memory["n"] = run.memory.get("n", 0) + 1
        return [len(calls), run.memory["n"], run.once("k", str, run.event.id), run.last_success_at]
    if do == "where":
        return [run.trigger, run.event.source, run.event.type, run.now.year]
    if do == "reach":
        run.propose("bank", {})
        run.emit("out", "done")
        return run.secret("crm") != "real-value"
    if do == "retry" and run.attempt < 3:
        raise Retry(after="2d")
    if do == "postpone":
        run.postpone("1h")
    if do == "raise":
        print("about to")
        raise KeyError("oops")
    return run.event.data

def downstream(run):
    pathlib.Path(__file__).with_name("downstream-ran").touch()
"""


@pytest.fixture
def results(tmp_path, failures, runs_on):
    """Writes the files and answers each one's diff, which is empty if it passed."""

    def run(files, yaml=YAML, job=None, code=CODE):
        (tmp_path / "runbell.yaml").write_text(yaml)
        (tmp_path / "jobs.py").write_text(code)
        (tmp_path / "examples").mkdir(exist_ok=True)
        for name, content in files.items():
            raw = content if isinstance(content, bytes) else json.dumps(content).encode()
            (tmp_path / "examples" / name).write_bytes(raw)
        found = run_examples(tmp_path / "runbell.yaml", job)
        assert all(each.passed == (not each.diff) for each in found)
        return {each.file.removeprefix("examples/"): each.diff for each in found}

    return run


def example(data, expect, **event):
    return {"event": {"type": "a", "data": data, **event}, "expect": expect}


def test_examples_run_apart_on_the_right_trigger_and_to_their_end(results, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNBELL_SECRET_CRM", "real-value")
    where = {"do": "where"}
    files = {
        "count1.json": example({"do": "count"}, [1, 1, "x", None], id="x"),
        "count2.json": example({"do": "count"}, [1, 1, "7", None], id=7, fingerprint="copied", depth=9),
        "retry.json": example({"do": "retry"}, {"do": "retry"}),
        "second.json": example(where, ["second", "in", "b", 2020], type="b", time="2020-05-01T00:00:00Z"),
        "schedule.json": example(where, ["nightly", "nightly", "schedule", 2027], type="schedule"),
        "named.json": example(where, ["second", "in", "a", 2027]) | {"trigger": "second"},
        "reach.json": example({"do": "reach"}, True),
        "dead.json": example({"do": "raise"}, {"status": "dead", "reason": "error"}),
        "waits.json": example({"do": "postpone"}, {"status": "waiting", "reason": "postponed"}),
        "own-status.json": example({"status": "ok"}, {"status": "ok"}),
        "wrapped.json": example({"status": "dead"}, {"result": {"status": "dead"}}),
        "numbers.json": example(2.0, 2),
    }
    assert results(files) == dict.fromkeys(files, "")
    assert not (tmp_path / "downstream-ran").exists()


def test_files_are_read_as_people_save_them(results):
    text = "event:\r\n  data: {day: 2027-01-02, at: 17:30, é: no, v: '${HOME}', none: }\r\nexpect: "
    text += json.dumps({"day": "2027-01-02", "at": "17:30", "é": "no", "v": "${HOME}", "none": None})
    files = {
        "bom.JSON": json.dumps(example(1, 1)).encode("utf-8-sig"),
        "wide.json": json.dumps(example(1, 1)).encode("utf-16"),
        "windows.yml": text.encode("utf-16"),
    }
    assert results(files | {"README.md": b"# Notes", "._bom.json": b"\0"}) == dict.fromkeys(files, "")


def test_a_wrong_answer_gets_a_diff(results):
    diffs = results(
        {
            "wrong.json": example({"a": 1, "b": 2}, {"a": 1, "b": 3}),
            "bool.json": example(1, True),
            "raised.json": example({"do": "raise"}, None),
            "ambiguous.json": example({"status": "skipped"}, {"status": "skipped"}),
        }
    )
    assert '-    "b": 3\n+    "b": 2\n' in diffs["wrong.json"]
    assert '-  "result": true' in diffs["bool.json"]
    for words in ('+  "status": "dead"', "Why: KeyError: 'oops'", "about to"):
        assert words in diffs["raised.json"]
    assert "put it under `result`" in diffs["ambiguous.json"]


def test_a_bad_file_names_itself_and_the_cause_and_stops_no_other(results):
    aliases = "a0: &a0 [" + "x" * 999 + "]\n"
    aliases += "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))
    bad = {
        "empty.json": (b"", "empty"),
        "comma.json": (b'{"event":\n{},}', "line 2"),
        "indent.yaml": (b"event:\n  a: 1\n b: 2", "line 3"),
        "aliases.yaml": (aliases.encode(), "over 4 MB"),
        "deep.yaml": (b"[" * 200 + b"]" * 200, "YAML"),
        "list.json": ([], "an object with"),
        "typo.json": ({"event": {}, "expected": 1}, "did you mean 'expect'"),
        "none.json": ({"event": {}}, "expect is missing"),
        "bare.json": ({"event": {"total": 1}, "expect": 1}, "event.data"),
        "time.json": (example(1, 1, time="noon"), "noon"),
        "trigger.json": (example(1, 1) | {"trigger": "secnd"}, "did you mean 'second'"),
        "source.json": (example(1, 1, source="out"), "source 'out'"),
    }
    diffs = results({name: content for name, (content, _) in bad.items()} | {"good.json": example(1, 1)})
    assert diffs.pop("good.json") == ""
    for name, (_, words) in bad.items():
        assert diffs[name].startswith(f"examples/{name}: ")
        assert words in diffs[name].partition(": ")[2]


def test_having_no_examples_is_said(results):
    assert "no .json" in results({})["examples"]
    with pytest.raises(ExamplesError, match="The job next has no examples"):
        results({}, job="next")
    with pytest.raises(ExamplesError, match="did you mean 'next'"):
        results({}, job="nxt")


def test_an_agent_with_no_trigger_gets_its_real_key_and_aws_is_not_reached(results, monkeypatch):
    monkeypatch.setenv("RUNBELL_SECRET_KEY", "sk-real")
    with serving(Model(Say("yes"))) as (url, requests):
        agent = {"model": "openai:gpt-4o", "connection": "key", "base_url": url}
        jobs = {"a": {"agent": agent}, "b": {"agent": {"model": "bedrock:amazon.nova-pro-v1:0"}}}
        yaml = json.dumps({"jobs": {name: job | {"examples": "examples"} for name, job in jobs.items()}})
        diffs = results({"one.json": example(1, "yes")}, yaml)
    assert diffs["one.json"] == ""
    assert requests[0].headers["Authorization"] == "Bearer sk-real"
    assert "no AWS account" in diffs["examples"]


def test_a_models_key_is_real_for_its_agent_and_for_no_other_job_that_shares_it(results, monkeypatch):
    monkeypatch.setenv("RUNBELL_SECRET_KEY", "sk-real")
    code = "def job(run):\n    return 'no' if run.secret('key') == 'sk-real' else 'yes'"
    with serving(Model(Say("yes"))) as (url, requests):
        agent = {"agent": {"model": "openai:gpt-4o", "connection": "key", "base_url": url}}
        jobs = {"a": agent, "b": {"handler": "jobs:job", "connections": ["key"]}}
        yaml = json.dumps({"jobs": {name: job | {"examples": "examples"} for name, job in jobs.items()}})
        assert results({"one.json": example(1, "yes")}, yaml, code=code) == {"one.json": ""}
    assert requests[0].headers["Authorization"] == "Bearer sk-real"


@pytest.mark.on_lambda("a pool's jobs are deployed from the start")
def test_only_the_jobs_that_an_example_reaches_are_deployed(results, monkeypatch):
    deployed, definitions = [], apply.definitions

    def noting(engine, workspaces):
        deployed.append([*workspaces[0]["jobs"]])
        return definitions(engine, workspaces)

    monkeypatch.setattr(apply, "definitions", noting)
    files = {"a.json": example([3], [2]), "b.json": example(0, [None, 6]), "c.json": example([2], [3])}
    yaml = DURABLE_YAML.replace("jobs:\n", 'jobs:\n  idle: {handler: "jobs:part"}\n')
    assert results(files, yaml, code=DURABLE) == dict.fromkeys(files, "")
    assert deployed == [["j"], ["j", "part"], ["j", "part"]]


@pytest.mark.parametrize(("answer", "told"), [("approve", "done"), ("reject", "A person rejected")])
def test_an_agents_calls_are_answered_by_the_tools_name(results, answer, told):
    emit = call("emit", source="in", type="e")
    with serving(Model(emit, emit, Say("yes"))) as (url, requests):
        agent = {
            "model": "openai:x",
            "connection": "key",
            "base_url": url,
            "tools": "emit",
            "approve": "emit",
        }
        yaml = json.dumps({"sources": {"in": {}}, "jobs": {"a": {"agent": agent, "examples": "examples"}}})
        file = {"event": {"data": 1}, "answers": {"emit": answer}, "expect": "yes"}
        assert results({"one.json": file}, yaml) == {"one.json": ""}
    assert [told in each["content"] for each in requests[-1].body["messages"][3::2]] == [True, True]


DURABLE_YAML = """
sources: {in: {}, pay: {}, parts: {queue: {}}}
jobs:
  j: {handler: "jobs:job", examples: examples, waits_on: [pay]}
  part: {handler: "jobs:part", connections: [crm], concurrency: {limit: 1}}
triggers:
  t: {source: in, job: j}
  parts: {source: parts, job: part}
"""
DURABLE = """
def job(run):
    if isinstance(run.event.data, list):
        return [each.result for each in run.map("each", "parts", run.event.data)]
    for day in range(run.event.data):
        run.sleep(f"day {day}", "1d")
    if paid := run.wait("paid", "pay", entity="i1", timeout="3d"):
        return paid.data
    answer = run.ask("chase", "Chase?", choices=["yes", "no"], timeout="2d")
    return [answer and answer.value, run.now.day]

def part(run):
    run.sleep("a while", "1h")
    return run.secret("crm") and 6 // run.event.data
"""


def test_an_example_gives_its_run_events_and_answers_and_other_waits_time_out(results):
    paid = {"source": "pay", "entity": "i1", "data": "paid"}
    files = {
        "nothing.json": example(1, [None, 7]),
        "answered.json": example(1, ["yes", 5]) | {"answers": {"chase": "yes"}},
        "paid.json": example(1, "paid") | {"events": [paid | {"entity": "i2", "data": "other"}, paid]},
        "long-ago.json": example(1, "paid", time="2020-05-01T00:00:00Z") | {"events": [paid]},
        "asks.json": example(1, {"status": "waiting", "reason": "answer"}),
        "map.json": example([1, 0, 3], [6, None, 2]),
    }
    assert results(files, DURABLE_YAML, code=DURABLE) == dict.fromkeys(files, "")


def test_a_map_to_a_consumer_with_a_debounce_fails_as_it_would_on_a_stack(results):
    yaml = DURABLE_YAML.replace("job: part}", "job: part, debounce: {period: 1m}}")
    diffs = results({"map.json": example([1], [6])}, yaml, code=DURABLE)
    assert "cannot map: the consumer of parts has a `debounce`" in diffs["map.json"]


@pytest.mark.faults
def test_a_case_gets_an_event_that_came_just_after_its_job_was_deployed(results):
    code = """
def job(run):
    return [each.result for each in run.map("each", "parts", [1, 2])]

def part(run):
    if run.event.data == 1:
        return run.emit("pay", "paid", 7, entity="i1") and None
    return run.wait("paid", "pay", entity="i1", timeout="1h").data
"""
    yaml = DURABLE_YAML.replace(", waits_on: [pay]", "").replace("connections: [crm]", "waits_on: [pay]")
    assert results({"map.json": example(0, [None, 7])}, yaml, code=code) == {"map.json": ""}


def test_an_example_that_waits_in_vain_says_why(results, monkeypatch):
    monkeypatch.setattr("runbell.testing.following.MAX_ATTEMPTS", 4)
    bad = {
        "silent.json": (example(0, "paid"), "'paid' timed out, as the example's `events` has nothing"),
        "typo.json": (example(0, [None, 6]) | {"answers": {"chse": "no"}}, "did not ask 'chse'"),
        "choice.json": (
            example(0, 1) | {"answers": {"chase": 1}},
            "answers.chase: the answer must be one of",
        ),
        "source.json": (example(0, 1) | {"events": [{"source": "py"}]}, "events: there is no source"),
        "case.json": (example([0], [1]), "A case of 'each' is dead: ZeroDivisionError"),
        "endless.json": (example(9, 1), "not ended after 4 attempts"),
    }
    diffs = results({name: content for name, (content, _) in bad.items()}, DURABLE_YAML, code=DURABLE)
    for name, (_, words) in bad.items():
        assert words in diffs[name], name
