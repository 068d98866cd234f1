"""What is made of a tool's lines, in more cases than are worth a process each."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runbell.errors import Fail, Retry
from runbell.runtime.commands import lines
from runbell.runtime.commands.claude import Claude
from runbell.runtime.commands.codex import Codex
from runbell.runtime.commands.transcript import Bounded
from runbell.runtime.redactor import Redactor
from tests.runtime.commands.printed import assistant, init, item, result, thread, turn


def read(kind, printed, arguments=("tool",)):
    tool = kind({"arguments": list(arguments), "price": None}, Bounded([], Redactor()))
    for line in printed:
        tool.read(line)
    return tool


def spent(tool):
    return tool.used["tokens"], tool.used["cost_microusd"]


ONE = result((1000, 100, 0.0045))


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ([assistant("a"), assistant("b"), assistant("a")], (2200, 9000)),
        ([assistant("a", out=1), assistant("a", out=100), assistant("a", out=1)], (1100, 4500)),
        ([assistant("a", read=10_000, written=2000)], (13_100, 4500 + 3000 + 7500)),
        ([assistant("a", model="us.anthropic.claude-sonnet-4-5-20250929-v1:0")], (1100, 4950)),
        ([assistant("a", 0, 0, model="<synthetic>")], (0, 0)),
        ([assistant("a"), ONE, ONE], (1100, 4500)),
        ([assistant("a"), result((0, 0, 0), subtype="error_during_execution")], (1100, 4500)),
        ([assistant("a"), result((1000, 100, 0.0045), (50, 5, 0.5))], (1155, 504_500)),
        ([ONE | {"modelUsage": None}], (1100, 4500)),
        ([init(), ONE, init(), assistant("b")], (2200, 9000)),
        ([init(), assistant("a"), ONE, init(), assistant("b"), result((2000, 200, 0.009))], (2200, 9000)),
        ([init("one"), ONE, init("two"), ONE], (2200, 9000)),
    ],
)
def test_claudes_usage_counts_once(printed, expected):
    tool = read(Claude, printed)
    assert (spent(tool), tool.guessed) == (expected, 0)


def test_a_guess_stands_until_its_own_session_says_what_it_cost():
    crashed = [init("one"), assistant("a", model="new"), result((0, 0, 0), subtype="error_during_execution")]
    assert read(Claude, crashed).guessed == 22_500
    assert read(Claude, [*crashed, init("two"), assistant("b", model="new"), ONE]).guessed == 22_500


@pytest.mark.parametrize(
    ("last", "error"),
    [
        (result(subtype="error_max_structured_output_retries"), Fail),
        (result(stop_reason="refusal"), Fail),
        (result(subtype="error_of_next_year"), Retry),
    ],
)
def test_claude_is_retried_only_if_that_could_help(last, error):
    assert type(read(Claude, [last]).verdict.error) is error


def test_claudes_structured_output_is_the_result():
    assert read(Claude, [result(structured_output={"fixed": False})]).verdict == ({"fixed": False}, None)


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ([thread(), *turn(1000, cached=800)], (1100, 250 + 100 + 1000)),
        ([thread(), *turn(), *turn()], (2200, 4500)),
        ([thread("one"), *turn(), thread("two"), *turn(3000)], (4200, 7000)),
        ([thread("one"), *turn(), thread("one"), *turn(3000, out=200)], (3200, 5750)),
    ],
    ids=["cached", "two turns", "two threads", "resumed"],
)
def test_codexs_usage_counts_once(printed, expected):
    assert spent(read(Codex, printed, ["codex", "exec", "--model=gpt-5-codex"])) == expected


def test_a_long_turn_is_not_priced_as_one_long_call():
    short, long = (read(Codex, turn(n, out=0), ["codex", "-m", "gpt-5.4"]) for n in (100_000, 2_000_000))
    assert long.used["cost_microusd"] == 20 * short.used["cost_microusd"] > 0


def test_a_long_transcript_keeps_both_ends():
    entries = read(
        Codex, [item("agent_message", text=f"{n} " + "a" * 20_000) for n in range(100)]
    ).transcript.unkept
    [gap] = [each for each in entries if each["role"] == "gap"]
    assert (entries[0]["text"][:2], entries[-1]["text"][:3]) == ("0 ", "99 ")
    assert (len(entries) - 1 + gap["entries"], len(str(entries)) < 140_000) == (100, True)


@given(st.lists(st.integers(0, 400), max_size=8))
@settings(max_examples=25)
def test_lines_are_the_same_however_they_are_cut(cuts):
    wanted = [{"type": "a", "text": "é\u2028"}, {"type": "b", "text": "\ufffd"}]
    raw = b"\xef\xbb\xbf%b\r\n" % json.dumps(wanted[0], ensure_ascii=False).encode()
    raw += b'\x1b[1mjunk "type"\n["type"]\n\n{"type": %b\n{"type": "b", "text": "\xff"}\n' % (b"[" * 200_000)
    edges = sorted({0, len(raw), *cuts, *(len(raw) - cut for cut in cuts)})
    reader = lines.Lines()
    assert [each for a, b in pairwise(edges) for each in reader.feed(raw[a:b])] == wanted


VALUES = st.sampled_from(
    [None, True, -1, 0.5, 10**400, float("nan"), float("inf"), "x", [], [1], [{}], {}, {"a": 1}]
)


def damaged(draw, value):
    if draw(st.integers(0, 7)) == 7:
        return draw(VALUES)
    if isinstance(value, dict):
        return {name: damaged(draw, each) for name, each in value.items()}
    return [damaged(draw, each) for each in value] if isinstance(value, list) else value


@given(st.data())
@settings(max_examples=40)
def test_no_line_breaks_a_reader_or_takes_usage_back(data):
    call = {"type": "tool_use", "id": "c", "name": "Bash", "input": {}, "text": "a"}
    answer = {"type": "user", "message": {"content": [{"type": "tool_result", "content": [{"text": "a"}]}]}}
    claude = [init(), assistant("a", read=5, content=[call]), answer, assistant("a", written=7), ONE]
    for kind, printed in ((Claude, claude), (Codex, [thread(), item("file_change"), *turn(cached=500)])):
        tool = read(kind, [], ["codex", "-m", "gpt-5-codex"])
        for line in printed:
            before = tool.used.copy()
            tool.read(
                {name: damaged(data.draw, each) for name, each in line.items()} | {"type": line["type"]}
            )
            assert tool.used >= before
            assert all(type(each) is int for each in tool.used.values())
