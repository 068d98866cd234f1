import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from runbell.parsing.draft import MAX_NESTING
from runbell.testing import example_files
from runbell.testing.shapes import Example

ODD = [
    *("", " ", "no", "on", "~", "null", "1e3", "0o7", "010", "1_0", "12:30", "2027-01-01", "=", "<<", ".inf"),
    *(
        "a: b",
        "a #b",
        "- a",
        "? a",
        "!x",
        "*x",
        "%",
        "---",
        "...",
        "a\n---\n",
        "a\n...\nb",
        "#\n#",
        "k" * 1100,
    ),
    *(
        "\n",
        "a\n",
        "a\n\n",
        " a\nb",
        "a \n b ",
        "a\n ",
        "a\n \n",
        "a\r\nb",
        "a\n\tb",
        "\x85",
        "\u2028",
        "\ufeff",
    ),
    *("\ud800", "\udc00a\n", "\0", "\xa0", "\x7f", "\U0001f514", "${HOME}", "\\ud800"),
]
TEXTS = st.sampled_from(ODD) | st.text() | st.text(" \n:#-'\"\\|>a")
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS
DATA = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=8)


@pytest.mark.parametrize("name", ["a.yaml", "a.json"])
@settings(max_examples=20)
@given(data=DATA)
@example(data=[ODD, dict.fromkeys(ODD, 1), 1e17, -0.0, 5e-324, 10**30, {"b": 1, "a": 2}])
@example(data=json.loads("[" * MAX_NESTING + "]" * MAX_NESTING))
@example(data="a\n\n")
def test_any_data_is_read_back_exactly(tmp_path_factory, name, data):
    path = tmp_path_factory.getbasetemp() / name
    wait = {"name": "w", "kind": "wait", "event": {"source": "s", "data": data}}
    saved = Example(event={"data": data}, memory={"m": data}, steps=[wait], expect=1)
    path.write_bytes(example_files.written(saved, path))
    read = example_files.read(path)
    assert ascii([read.event.data, read.memory["m"], read.steps[0].event.data]) == ascii([data] * 3)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"expect_txt": "a"}, "did you mean 'expect_text'"),
        ({"expect": 1, "memmory": {}}, "did you mean 'memory'"),
        ({"expect": 1, "earlier": [{"dta": 1}]}, "earlier.0: unknown key 'dta': did you mean 'data'"),
        ({"expect": 1, "steps": [{"name": "a", "reslt": 1}]}, "did you mean 'result'"),
        ({"expect": 1, "steps": [{"name": "a", "answer": {"value": 1}}]}, "`answer` needs `kind: ask`"),
        ({"expect": 1, "trigger": {"name": "a", "promt": "b"}}, "did you mean 'prompt'"),
        ({"expect": 1, "event": {"data": 1, "body": {"text": "1"}}}, "not both"),
        ({"expect": 1, "event": {"file": {"text": "", "path": "a"}}}, "exactly one of"),
        ({"expect": 1, "event": {"data": None, "omitted": ["data"]}}, "unknown key 'omitted'"),
        ({"expect": 1, "run_id": "7"}, "not a run's id"),
        *(({key: empty}, "has no value") for key in ("expect_part", "expect_text") for empty in ({}, None)),
        *(({"expect_part": empty}, "at least one") for empty in ([], "")),
        *(({"expect_text": empty}, "not empty") for empty in ("", " ", [], ["a", ""], {"a": []})),
    ],
)
def test_a_misspelt_key_or_an_empty_expectation_is_an_error(tmp_path, fields, words):
    (path := tmp_path / "a.json").write_text(json.dumps({"event": {}} | fields))
    with pytest.raises(ValueError) as refused:
        example_files.read(path)
    assert words in str(refused.value)
