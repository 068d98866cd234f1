import hashlib
import re

import pytest

from tests.support import config, emitted, send, states

NASTY = "[bold red]x[/] :smile: \x1b[2J\x1b]0;title\x07\x9b\r\u202e"


def test_users_text_stays_text_and_ids_stay_whole_at_80_columns(stack, runbell):
    name = "a-trigger-with-a-name-as-long-as-any-is-allowed-to-be-" + "x" * 9
    code = "def job(run):\n    print(run.event.data)\n    raise ValueError(run.event.data + ' word' * 30)"
    h = stack(
        config("retry: {attempts: 1}") + f"  {name}: {{source: s, job: j, retry: {{attempts: 1}}}}",
        code,
        token=True,
    )
    send(h, NASTY)
    h.drain()
    runbell("pause --job j --reason", NASTY)
    ids = [run["id"] for run in h.runs()]
    for line in ("runs", f"runs {ids[0]}", "runs --group error", "jobs", "doctor"):
        text = runbell(line, code=int(line == "doctor")).out
        assert "[bold red]x[/] :smile: \\x1b[" in re.sub(r"\s+", " ", text), line
        assert text.replace("\n", "").isprintable(), line
    assert set(ids) <= set(runbell("runs").out.split())
    assert max(map(len, runbell("runs --trigger t").out.splitlines())) <= 80
    assert NASTY in runbell(f"runs {ids[0]} --json").json()["error"]


def test_lists_follow_pages_and_a_mistyped_filter_is_not_an_empty_list(stack, runbell, monkeypatch):
    monkeypatch.setattr("runbell.cli.target._PAGE", 2)
    h = stack(config(), token=True)
    send(h, 1, 2)
    h.advance("2h", outage=True)
    send(h, 3, 4, 5)
    newest = [run["id"] for run in reversed(h.runs())]
    assert [run["id"] for run in runbell("runs --limit 0 --json").json()["items"]] == newest
    assert [run["id"] for run in runbell("runs --since 1h --json").json()["items"]] == newest[:3]
    assert "--limit" in (some := runbell("runs --limit 3")).err
    assert re.findall(r"^\w+_t\b", some.out, re.MULTILINE) == newest[:3]
    assert "latest 4 runs" in runbell("runs --group status --limit 4").err
    assert runbell("runs --trigger t --status dead").out == "No runs.\n"
    for line in (
        "runs --trigger tt",
        "runs --job jj --group error",
        "replay --trigger tt --status dead",
        "runs ../jobs",
    ):
        runbell(line, code=5)
    for line in ("runs --status daed", "runs --since yesterday", "runs --group colour", "runs ''"):
        runbell(line, code=2)
    for line in ("runs --reason", "cases s --status", "proposals --status", "triggers --status"):
        assert "is not one of" in runbell(line, "daed", code=2).err


def test_cancel_replay_and_dismiss_one_or_many(stack, runbell):
    h = stack(config("retry: {attempts: 1}"), "def job(run):\n    1 / 0", token=True)
    send(h, 1, 2, 3)
    first = h.runs()[0]["id"]
    for line in (
        "cancel",
        "cancel --trigger t",
        f"cancel {first} --dry-run",
        f"cancel {first} --status queued",
    ):
        runbell(line, code=2)
    assert runbell(f"cancel {first} --json").json()["cancelled_by"] == "ci"
    assert "ended already" in runbell(f"cancel {first}", code=1).err
    assert runbell("cancel --status queued --json").json()["done"] == 2
    assert "Replayed 3 runs" in runbell("replay --status cancelled").out
    h.drain()
    assert states(h) == ["cancelled"] * 3 + ["dead:error"] * 3
    assert runbell(f"dismiss {h.runs()[3]['id']} --json").json()["unresolved"] is False
    assert "Dismissed 2 runs" in runbell("dismiss --job j --status dead").out
    assert runbell("runs --status dead").out.count("dismissed by ci") == 3
    assert runbell(f"replay {first}").out == f"Replayed {first} as {h.runs()[-1]['id']}.\n"


def test_counts_say_how_much_awaits_a_person(stack, runbell):
    h = stack(config(), "def job(run):\n    run.ask('go', 'Go on?')", token=True)
    send(h, 1)
    h.drain()
    lines = [" ".join(each.split()) for each in runbell("counts").out.splitlines()]
    assert lines == ["alerts 1", "proposals 0", "questions 1", "dead deliveries 0"]
    assert runbell("counts --json").json()["questions"] == {"count": 1, "exact": True}


def test_pausing_everything_must_be_asked_for_and_resume_says_what_still_holds(stack, runbell):
    h = stack(config(), token=True)
    for line in ("pause", "pause t", "pause --trigger ''", "pause --all --job j"):
        runbell(line, code=2)
    assert runbell("whoami --json").json()["status"] == "active"
    for scope in ("--all", "--job j", "--trigger t"):
        runbell(f"pause {scope} --reason 'bad deploy'")
    send(h, 1)
    h.drain()
    assert states(h) == ["waiting:paused"]
    assert runbell("resume --trigger t").err.count("still paused by ci 0s ago: bad deploy") == 2
    runbell("resume --job j")
    assert runbell("resume").err == ""
    assert "due" in runbell("process --json").json()
    h.drain()
    assert states(h) == ["succeeded"]


def test_a_triggers_life(stack, runbell, tmp_path):
    h = stack(config("types: [never]"), token=True)
    made = runbell("triggers create note --job j --cron '0 7 * * thu' --timezone Europe/London --prompt Hi")
    assert "only on Thursday" in made.out
    assert re.search(r"note +active +in 6d7h", runbell("triggers").out)
    (tmp_path / "fields.json").write_text('{"retry": {"attempts": 5},\r\n"prompt": null}', encoding="utf-16")
    runbell("triggers update note --fields @fields.json --timeout 1m")
    shown = runbell("triggers show note --json").json()
    assert (shown["retry"]["attempts"], shown["prompt"], shown["timeout"]) == (5, None, "1m")
    assert "never fires" in runbell("triggers update note --cron '0 0 30 2 *'", code=1).err
    assert "matches none of the trigger's types" in runbell("triggers test t --type other").out
    runbell("triggers run note --data -", stdin=b'{"n": 1}')
    assert "JSON" in runbell("triggers run note --data '{n: 1}'", code=2).err
    h.drain()
    assert [run["result"] for run in h.runs("note")] == [{"n": 1}]
    runbell("triggers archive note")
    assert [each["name"] for each in runbell("triggers --status archived --json").json()["items"]] == ["note"]

    send(h, 1, 2, type="order.paid")
    assert runbell("events --source s").out.count("no run") == 2
    runbell("triggers create orders --job j --source s --types 'order.*'")
    assert "Would make 2 runs" in runbell("events replay --trigger orders --dry-run").out
    assert runbell("events replay --source s --trigger orders --json").json()["done"] == 2
    assert states(h, "orders") == ["queued"] * 2


def test_what_a_workspace_holds_is_listed_for_people(stack, runbell):
    yaml = config("budget: {daily: {cost_usd: 2}}", source="queue: {}").replace(
        "jobs:\n", "  hook: {provider: github, secret: hook, heartbeat: {expect_every: 1m}}\njobs:\n"
    )
    yaml += "monitors:\n  backup: {every: 1h, grace: 5m, secret: hook}\n"
    h = stack(
        yaml, "def job(run):\n    run.spend(tokens=1200, cost_usd=0.25)", secrets={"hook": "x"}, token=True
    )
    h.send("s", "e", {}, id="case-1")
    h.post("/hooks/default/hook", b"{}")
    h.advance("3m")
    expected = {
        "sources": r"hook +github +silent: never +1",
        "sources rejections hook": r"3m ago +401 +not_authentic",
        "cases s": rf"case-1 +succeeded +\$0.25 +3m ago +{h.runs()[0]['id']}",
        "events": r"case-1 +e +3m ago",
        "usage": r"t +day +\S+ +1,200 +\$0.25/\$2.00",
        "alerts --state open": r"silence +hook +open +1",
        "alerts --kind silence": r"silence +hook +open +1",
        "monitors": r"backup +new +never +in 57m +every 1h",
        "jobs": r"j +active +handler",
        "templates": "zapier",
    }
    for line, pattern in expected.items():
        assert re.search(pattern, text := runbell(line).out), text
        assert max(map(len, text.splitlines())) <= 80, text
        assert runbell(line, "--json").json()["items"]
    assert runbell("templates n8n-send-event").json()["nodes"]
    assert "is not one of" in runbell("alerts --kind silent", code=2).err


@pytest.fixture
def proposing(stack, runbell):
    h = stack(
        config(job="endpoints: [bank]"), "def job(run):\n    run.propose('bank', run.event.data)", token=True
    )
    assert "whsec_" in runbell("endpoints add bank -", stdin=b"https://bank.example.com/in\n").out
    return h


def test_approving_shows_the_exact_payload_and_needs_a_yes(proposing, runbell):
    send(proposing, {"pay": 12345678901234567890, "to": "a\u202eb"}, {"pay": 2}, {"pay": 3})
    proposing.drain()
    items = runbell("proposals --status proposed --json").json()["items"]
    one, two, three = (each["id"] for each in sorted(items, key=lambda each: -each["size"]))
    assert one in runbell("proposals --status proposed").out
    assert '{"pay":12345678901234567890,"to":"a\\u202eb"}' in runbell(f"proposals approve {one}", code=2).out
    runbell(f"proposals approve {one}", stdin=b"n\n", terminal=True, code=1)
    runbell(f"proposals approve {one} --payload-hash {hashlib.sha256(b'{}').hexdigest()}", code=1)
    assert re.search(r"status +proposed", runbell(f"proposals show {one}").out)
    assert "Approved" in runbell(f"proposals approve {one}", stdin=b"y\n", terminal=True).out
    approved = runbell(f"proposals approve {two} --yes --json")
    assert (approved.json()["status"], approved.json()["approved_by"]) == ("queued", "ci")
    assert approved.json()["body"] in approved.err
    assert runbell(f"proposals reject {three} --reason no --json").json()["reason"] == "no"

    proposing.receiver = lambda delivery: 410
    proposing.drain()
    assert "proposals retry" in runbell("proposals --status dead").out
    assert runbell(f"proposals retry {one} --json").json()["status"] == "queued"
    assert runbell(f"proposals dismiss {two} --json").json()["dismissed_by"] == "ci"


def test_endpoints_go_by_name(proposing, runbell):
    rotated = runbell("endpoints rotate bank --overlap 1h --ask-secret", stdin=b"whsec_c2VjcmV0c2VjcmV0\n")
    assert rotated.out == "Rotated bank. The old secret also signs until 2027-01-01T01:00:00Z.\n"
    assert re.search(r"bank +\w{20} +0s ago +0s ago +ci", runbell("endpoints").out)
    runbell("endpoints remove bank")
    runbell("endpoints remove bank", code=5)


@pytest.mark.parametrize("bulk", [False, True])
def test_a_replay_goes_on_from_what_was_kept_unless_it_is_fresh(stack, runbell, bulk):
    code = "def job(run):\n    run.emit('out', 'e')\n    run.postpone('1h')"
    h = stack(config().replace("sources:\n", "sources:\n  out: {}\n"), code, token=True)
    send(h, 1)
    for flag, count in (("", 1), ("--fresh", 2)):
        h.drain()
        runbell("cancel --status waiting")
        runbell(f"replay {'--status cancelled' if bulk else h.runs()[-1]['id']} {flag}")
        h.drain()
        assert len(emitted(h)) == count


def test_a_command_job_is_listed_with_its_pool(stack, runbell):
    stack("jobs: {j: {command: [make, all], runner: box}}", token=True)
    assert re.search(r"j +active +command +\w+ +make all, on the pool box", runbell("jobs").out)
