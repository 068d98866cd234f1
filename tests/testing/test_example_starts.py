"""Examples that start from something, and that expect less than a whole result."""

from tests.testing.test_examples import results  # noqa: F401

YAML = """
sources:
  in: {self: [us]}
  drops: {s3: {bucket: drops}}
  inbox: {email: {bucket: mail, allow_from: ["*"]}}
jobs:
  j: {handler: "jobs:job", examples: examples, role: "arn:aws:iam::111122223333:role/reader"}
triggers:
  t: {source: in, job: j, retry: {attempts: 1}, debounce: {period: 1h}}
  dropped: {source: drops, job: j}
  mailed: {source: inbox, job: j}
"""
CODE = """
def job(run):
    data = run.event.data
    if run.trigger == "dropped":
        return run.aws.client("s3").get_object(Bucket=data["bucket"], Key=data["key"])["Body"].read().decode()
    if run.trigger == "mailed":
        return [[each["filename"], run.attachment(each).hex()] for each in data["attachments"]]
    if data == "count":
        run.memory["n"] = run.memory.get("n", 0) + 1
        return [run.memory["n"], run.once("first", lambda: run.event.id), run.now.day]
    if data == "escalate":
        run.escalate("too odd")
    return 1 / 0 if data == "raise" else data
"""


def count(**fields):
    return {"data": "count", **fields}


def test_an_example_starts_from_memory_earlier_events_and_files(results, tmp_path):  # noqa: F811
    (tmp_path / "prices.csv").write_text("tea,3")
    earlier = [count(id="a", time="2027-03-01T00:00:00Z"), count(id="b")]
    drop = {"source": "drops", "data": {"bucket": "drops", "key": "a.csv"}}
    mail = {"source": "inbox", "data": {"attachments": [{"filename": "a.pdf"}]}}
    diffs = results(
        {
            "1.json": {"memory": {"n": 4}, "event": count(id="c"), "expect": [5, "c", 1]},
            "2.json": {
                "earlier": earlier,
                "event": count(time="2027-03-09T00:00:00Z"),
                "expect": [3, "a", 9],
            },
            "3.json": {"event": count(id="c"), "expect": [1, "c", 1]},
            "4.json": {"event": drop | {"file": {"path": "../prices.csv"}}, "expect": "tea,3"},
            "5.json": {"event": mail | {"attachments": [{"base64": "/wA="}]}, "expect": [["a.pdf", "ff00"]]},
            "6.json": {"event": count(origin="us"), "expect": {"status": "skipped", "reason": "self_origin"}},
            "dead.json": {"earlier": [{"data": "raise"}], "event": {"data": 1}, "expect": 1},
            "escalated.json": {"earlier": [{"data": "escalate"}], "event": {"data": 1}, "expect": 2},
            "large.json": {"memory": {"n": "x" * 300_000}, "event": {}, "expect": None},
            "lost.json": {"event": drop | {"file": {"path": "prices.csv"}}, "expect": "tea,3"},
            "no-file.json": {"event": drop, "expect": "tea,3"},
        },
        YAML,
        code=CODE,
    )
    assert "earlier.0: its run is dead: ZeroDivisionError" in diffs.pop("dead.json")
    assert "earlier.0: its run is escalated: too odd" in diffs.pop("escalated.json")
    assert "the limit is 256 KB" in diffs.pop("large.json")
    assert "cannot read" in diffs.pop("lost.json")
    assert "NoSuch" in diffs.pop("no-file.json")
    assert diffs == {f"{n}.json": "" for n in range(1, 7)}


RESULT = {
    "ok": True,
    "n": 2.0,
    "note": "Paid in\nFULL.",
    "lines": [{"a": 1, "b": 2}, 3, {"a": 4}],
    "no": None,
}


def test_part_of_a_result_or_its_text_can_be_expected(results):  # noqa: F811
    passing = [
        {"expect_part": {"n": 2, "lines": [{"a": 1}, {"a": 4}], "no": None}},
        {"expect_text": ["paid in full", {"note": "Paid"}], "expect_part": {"ok": True}},
    ]
    failing = {
        '-  "ok": 1\n+  "ok": true': {"expect_part": {"ok": 1}},
        '-  "absent": null': {"expect_part": {"absent": None}},
        '-  "lines": []': {"expect_part": {"lines": []}},
        '"b": 2': {"expect_part": {"lines": [{"a": 4}, {"a": 1}]}},
        'result.note does not contain "due". It is:\n  "Paid in\\nFULL."': {"expect_text": {"note": "due"}},
        "result has no key 'notes'": {"expect_text": {"notes": "Paid"}},
        'does not contain "lines"': {"expect_text": "lines"},
        '+  "status": "dead"': {"event": {"data": "raise"}, "expect_text": "division"},
    }
    cases = [*passing, *failing.values()]
    files = {f"{n}.json": {"event": {"data": RESULT}} | each for n, each in enumerate(cases)}
    diffs = list(results(files, YAML, code=CODE).values())
    assert diffs[:2] == ["", ""]
    for words, diff in zip(failing, diffs[2:], strict=True):
        assert words in diff
    assert "note" not in diffs[2]
