"""Steps, waits and questions, as a person at a terminal meets them."""

import re
import shlex

from tests.cli.test_on_call import commands_in
from tests.cli.test_operating import NASTY
from tests.support import config, send, states

ASKS = """
def job(run):
    return run.ask("q", **run.event.data).value
"""
WAITS = """
def job(run):
    if run.trigger == "each":
        return run.event.data or run.postpone("1h")
    for n in range(3):
        run.step(f"load {n}", str, run.event.data)
    run.sleep("nap", "2h")
    run.wait("paid", "s", entity=run.event.data, type="paid", timeout="3d")
    run.map("all", "q", [1, 0])
"""
QUEUED = config("types: [e]", "waits_on: [s]").replace("sources:\n", "sources:\n  q: {queue: {}}\n")


def asking(h, *questions):
    send(h, *({"question": "Which?"} | each for each in questions))
    h.drain()
    return [each["id"] for each in h.questions()]


def test_from_the_message_alone_a_question_is_read_and_answered(stack, runbell):
    h = stack(config(top="owner: ops@example.com"), ASKS)
    [id] = asking(h, {"question": NASTY, "choices": [NASTY, "--all", "no"], "data": {"total": NASTY}})
    listing, look, answer = sorted({each for m in h.messages() for each in commands_in(m.text)}, key=len)
    for line in (listing, look):
        text = runbell(line).out
        assert id in text
        assert "[bold red]x[/] :smile: \\x1b[" in re.sub(r"\s+", " ", text), line
        assert text.replace("\n", "").isprintable(), line
    assert (
        f"runbell questions {id} --stack runbell" in runbell(f"runs {h.runs()[0]['id']} --stack runbell").out
    )
    assert "must be one of" in runbell(answer, code=1).err

    nasty, dashed, plain = commands_in(runbell(look).out)
    assert f"Run {h.runs()[0]['id']} goes on" in runbell(nasty).out
    for late in (dashed, plain):
        assert "was answered by aws:" in runbell(late, code=1).err
    h.drain()
    assert h.runs()[0]["result"] == NASTY
    assert runbell(listing).out == "No open questions.\n"
    assert runbell(listing, "--status", "all", "--json").json()["items"][0]["value"] == NASTY
    assert not commands_in(text := runbell(look).out)
    assert text.replace("\n", "").isprintable()


def test_a_value_is_text_and_only_data_is_json(stack, runbell):
    given = {
        "{} 1": "1",
        "{} true --json": "true",
        "{} -5 --workspace default": "-5",
        "--workspace default {} -high": "-high",
        "{} -- --json": "--json",
        "{} @team": "@team",
        "{} --data -5": -5,
        "{} --data null": None,
        "{} --data -": {"n": 1},
    }
    h = stack(config(), ASKS, token=True)
    ids = asking(h, *[{"choices": ["1", "true", "-5"]}] * 3, *[{}] * 6)
    for slip in ("", "''", "--jsno", "a b", "a --data 1", "--data yes", f"--json {shlex.quote('[1]')}"):
        runbell(f"answer {ids[-1]} {slip}", code=2)
    for id, line in zip(ids, given, strict=True):
        runbell(f"answer {line.format(id)}", stdin=b'{"n": 1}')
    assert [each["value"] for each in h.questions("answered")] == list(given.values())
    runbell("answer nothing yes", code=5)
    runbell(f"questions {ids[0]} --status open", code=2)


def test_a_run_says_what_it_waits_for_and_its_steps_are_listed(stack, runbell, monkeypatch):
    monkeypatch.setattr("runbell.cli.target._PAGE", 2)
    monkeypatch.setattr("runbell.cli.runs._ATTEMPTS", 2)
    h = stack(QUEUED + "  each: {source: q, job: j}\n", WAITS, token=True)
    send(h, NASTY)
    id = h.runs()[0]["id"]
    assert runbell(f"steps {id}").out == "No steps.\n"
    h.drain()
    shown = runbell(f"runs {id}").out
    assert re.search(r"waiting: sleep\nwaits +'nap' .*\nuntil +2027-01-01T02:00:00Z \(in 2h\)", shown)
    assert runbell(commands_in(shown)[0]).out == f"Woke {id}.\n"
    h.drain()
    assert "until 2027-01-04T00:00:00Z" in " ".join(runbell("runs --reason event").out.split())
    assert "only a sleep" in runbell(f"wake {id}", code=1).err
    for line in (f"runs {id}", f"steps {id}", f"steps {id} 'load 0'", f"steps {id} paid"):
        text = runbell(line).out
        assert "[bold red]x[/]" in " ".join(text.split()), line
        assert text.replace("\n", "").isprintable(), line

    runbell("send s --type paid --entity", NASTY)
    h.drain()
    assert states(h, "t") == ["waiting:cases"]
    shown = runbell(f"runs {id}").out
    assert re.search(r"cases +1 of 2 ended, 1 succeeded", shown)
    assert (
        re.findall(r"^\(1 earlier|^Attempt 1, continued", shown, re.M)
        == ["(1 earlier"] + ["Attempt 1, continued"] * 2
    )
    assert "waiting: postponed" in runbell(commands_in(shown)[0]).out
    rows = re.findall(r"^(load \d|\w+) +(step|sleep|wait|map) +(\w+)", runbell(f"steps {id}").out, re.M)
    assert rows == [
        *((f"load {n}", "step", "done") for n in range(3)),
        *(("nap", "sleep", "done"), ("paid", "wait", "done"), ("all", "map", "waiting")),
    ]
    assert runbell(f"steps {id} --json").json() == {"items": h.steps(id), "next": None}
    assert runbell(f"steps {id} --last 3 --json").json()["items"] == h.steps(id)[-3:]
    runbell(f"steps {id} lod", code=5)
