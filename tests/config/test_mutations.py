"""However a definition is damaged, it loads or is explained. It never crashes the loader."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from runbell.config.problems import ConfigError

TEXT = (Path(__file__).parents[1] / "data/every_key.yaml").read_text(encoding="utf-8")
TREE = json.dumps(YAML(typ="base").load(TEXT))
PIECES = [
    *"{}[]:,\"'`*&!|>#%@?-\t\n\x00\ufeff ",
    "${X}",
    "<<: ",
    "\n---\n",
    "!!set ",
    '"\\U99999999"',
    "9" * 50,
]
WORDS = ["", "a:b", "@daily", "0s", "1m", "cases", "review", "../x", "a\x00", "9999-12-31", "x" * 300 + ":f"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["key", "runs", ""]), inner),
    max_leaves=3,
)
fuzz = settings(max_examples=120, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def loads_or_explains(load, text):
    try:
        workspaces = load(text).workspaces
    except ConfigError as error:
        assert error.problems
        for problem in error.problems:
            assert (
                1 <= problem.line <= len(text.splitlines()) + 1 and problem.message and len(problem.fix) > 1
            )
    else:
        assert json.loads(json.dumps(workspaces, allow_nan=False)) == workspaces


def slots(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from slots(node[key])


@seed(1)
@fuzz
@given(st.randoms(use_true_random=True), st.sampled_from(PIECES))
def test_damaged_text(load, random, piece):
    start = random.randrange(len(TEXT))
    loads_or_explains(load, TEXT[:start] + piece + TEXT[start + random.randrange(6) :])


@seed(1)
@fuzz
@given(st.randoms(use_true_random=True), st.lists(VALUES, min_size=1, max_size=3))
@pytest.mark.faults
def test_swapped_values(load, random, values):
    tree = json.loads(TREE)
    for value in values:
        node, key = random.choice(list(slots(tree)))
        node[key] = json.loads(json.dumps(value))
    loads_or_explains(load, json.dumps(tree, ensure_ascii=False))
