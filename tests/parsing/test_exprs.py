import subprocess
import sys

import pytest

from runbell.parsing import exprs


def test_evaluate_reads_the_document():
    assert exprs.evaluate('headers."x-id"', {"headers": {"x-id": "7"}}) == "7"
    assert exprs.evaluate("data.missing", {"data": "text"}) is None


@pytest.mark.parametrize("value", [0, 0.0, True, "false", [None], {"a": None}])
def test_true_values(value):
    assert exprs.holds("data", {"data": value}) is True


@pytest.mark.parametrize("value", [None, False, "", [], {}])
def test_false_values(value):
    assert exprs.holds("data", {"data": value}) is False


@pytest.mark.parametrize(
    ("expr", "cause"),
    [
        ("abs(data.card)", r"abs\(\) needs number"),
        ("length(data.missing)", "but got null"),
        ("data.card > `1`", "different types"),
        ("contains(data.card, `1`)", "different types"),
        ("ceil(to_number('inf'))", "OverflowError"),
    ],
)
def test_errors_never_quote_the_event(expr, cause):
    with pytest.raises(exprs.ExprError, match=cause) as caught:
        exprs.evaluate(expr, {"data": {"card": "4242-private"}})
    assert "4242" not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    "expr",
    [
        "headers.\"x-id\" == 'a'",
        "\"data\".state == 'open'",
        '@."type" == data.kind',
        'data.state == `"open"`',
        "data.note == '\"quoted\"'",
        "data.a != null",
        "type == 'a' && data.\"type\"",
        "not_null(data.a, data.b, 'c')",
        "data.items[?n > `1`][0:2].{id: id}",
    ],
)
def test_good_exprs_pass(expr):
    assert exprs.check(expr) is None


@pytest.mark.parametrize(
    ("expr", "fix"),
    [
        ('data.state == "open"', "single quotes, 'open'"),
        ('"open" != data.state', "single quotes, 'open'"),
        ('data.labels[?name == "bug"]', "single quotes, 'bug'"),
        ("data.draft == false", "`false`"),
        ("data.total > 100", "backticks"),
        ("data.state = 'open'", "compare with =="),
        ("data.a and data.b", "&&"),
        ("headers.x-id", "hyphen"),
        ("$.data.id", r"leave out the \$"),
        ("data.[", "close every bracket"),
        ("", "not valid JMESPath"),
        ("startswith(type, 'a')", r"did you mean starts_with\(\)"),
        ("contains(type)", "takes 2 arguments, not 1"),
        ("length(a, b)", "takes 1 argument, not 2"),
        ("not_null()", "at least 1"),
        ("(" * 1500 + "a" + ")" * 1500, "too deeply"),
        ("a||" * 500 + "a", "too deeply"),
        ("a" * 5000, "longer than"),
    ],
    ids=lambda text: text[:30],
)
def test_check_gives_the_fix(expr, fix):
    with pytest.raises(ValueError, match=fix):
        exprs.check(expr)


def test_jmespath_loads_only_when_used():
    code = "import sys, runbell.parsing.exprs; print('jmespath' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
