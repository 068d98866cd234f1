import base64

import pytest

from runbell.dev.invocations import http_event
from runbell.dev.screen import Screen


@pytest.mark.parametrize(
    ("method", "path", "function"),
    [
        ("PUT", "/hooks/default/github", "ingest"),
        ("GET", "/pings/default/backup/secret/0", "ingest"),
        ("DELETE", "/v1/triggers/x", "admin"),
        ("GET", "/console", "admin"),
        ("GET", "/console/app.js", "admin"),
        ("GET", "/health", "admin"),
        ("POST", "/health", None),
        ("POST", "/hooks/default", None),
        ("POST", "/hooks/default/github/more", None),
    ],
)
def test_requests_follow_the_templates_routes(method, path, function):
    routed = http_event(method, path, {}, b"")
    assert (routed and routed[0]) == function


@pytest.mark.parametrize(
    ("content_type", "body", "wrapped"),
    [
        ("application/json; charset=utf-8", '"é"'.encode(), False),
        ("text/csv", b"a,b", False),
        ("application/x-www-form-urlencoded", b"a=b", True),
        ("application/cloudevents+json", b"{}", True),
        ("", b"text", True),
        ("text/plain", b"\xe9", True),
    ],
)
def test_only_declared_text_is_not_base64(content_type, body, wrapped):
    _, event = http_event("POST", "/hooks/a/b", {"Content-Type": content_type}, body)
    assert event["isBase64Encoded"] is wrapped
    assert (base64.b64decode(event["body"]) if wrapped else event["body"].encode()) == body


def test_headers_cookies_and_query_arrive_as_format_2_gives_them():
    _, event = http_event("GET", "/pings/a/b%20c?x=1&x=%2B&y=", {"X-Sig": "s", "Cookie": "a=1; b=2"}, b"")
    assert (event["headers"], event["cookies"]) == ({"x-sig": "s"}, ["a=1", "b=2"])
    assert (event["rawQueryString"], event["queryStringParameters"]) == (
        "x=1&x=%2B&y=",
        {"x": "1,+", "y": ""},
    )
    assert (event["rawPath"], event["pathParameters"]) == ("/pings/a/b%20c", {"proxy": "a/b c"})
    assert "body" not in event


@pytest.mark.parametrize("json_output", [False, True])
def test_users_text_reaches_the_terminal_as_text(capsys, json_output):
    text = "\x1b[2J\x9b\r\u202e[bold]x[/nothing]"
    for entry in ({"message": "output", "text": text}, {"message": text, "error": text}):
        Screen(json_output).show(entry)
    shown = capsys.readouterr().out
    assert shown.replace("\n", "").isprintable()
    assert shown.count("[bold]x[/nothing]") == 3


def test_a_run_that_sleeps_is_shown_with_the_way_to_wake_it(capsys):
    Screen(False).show({"message": "run", "run": "r1", "status": "waiting", "reason": "sleep"})
    assert "runbell wake r1\n" in capsys.readouterr().out
