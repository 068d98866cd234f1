import json
import random
from urllib.parse import urlencode

import pytest

from runbell.parsing import bodies
from runbell.parsing.bodies import FORM_TYPE, BodyError

JSON = "application/json"
DOCUMENT = {"name": "café ☕", "n": [1, 2.5, None]}


def read(body, content_type):
    format, data = bodies.read(body, content_type)
    assert bodies.parse(body, format) == data
    return data


def nested(depth):
    return b"[" * depth + b"]" * depth


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "content_type", [JSON, "Application/Vnd.api+JSON; charset=latin-1", None, "text/plain", FORM_TYPE]
)
def test_json_is_read_however_it_was_saved_or_labelled(encoding, content_type):
    text = "\r\n" + json.dumps(DOCUMENT, ensure_ascii=False) + "\r\n"
    assert read(text.encode(encoding), content_type) == DOCUMENT


@pytest.mark.parametrize(
    ("body", "content_type", "data"),
    [
        (b"", JSON, ""),
        (b"", FORM_TYPE, ""),
        (b"12", JSON, 12),
        (b"12", None, "12"),
        (b"[info] started", "text/plain", "[info] started"),
        (b'{"a":1}', "application/xml", '{"a":1}'),
        (nested(101), None, nested(101).decode()),
        (b"a=1&a=2&b=&c=caf%C3%A9+x", FORM_TYPE, {"a": ["1", "2"], "b": "", "c": "café x"}),
        (b"c=caf%E9", FORM_TYPE + "; charset=ISO-8859-1", {"c": "café"}),
        (b"caf\xe9", 'text/plain; charset="windows-1252"', "café"),
        (b'"caf\xe9"', JSON + ";charset=latin1", "café"),
        (b"caf\xe9", "text/plain", "caf\ufffd"),
        (b"plain", "text/plain; charset=zlib", "plain"),
        (b"plain", "text/plain; charset=unheard-of", "plain"),
        ("hé".encode("utf-16"), "text/plain", "hé"),
        ("hé".encode("utf-8-sig"), None, "hé"),
        (b'"\\ud800"', JSON, "\ud800"),
        (b"[%d]" % 2**200, JSON, [2**200]),
        (b"[1," + b"9" * 5000 + b"]", JSON, [1, "9" * 5000]),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_read(body, content_type, data):
    assert read(body, content_type) == data


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"hunter2": }', "Expecting value at line 1, column 13"),
        (b'"hunter2\xff"', "byte 8 is not valid utf-8"),
        (b'["hunter2", NaN]', "NaN"),
        (b"-Infinity", "Infinity"),
        (b"1e999", "out of range"),
        (b"[" + b"9" * 5000 + b",1e999]", "out of range"),
        (nested(101), "deeper than 100"),
        (b'{"a":' * 101 + b"1" + b"}" * 101, "deeper than 100"),
        (b"[[]," * 101 + b"1" + b"]" * 101, "deeper than 100"),
        (b'["\\\\",' + nested(100) + b"]", "deeper than 100"),
        (nested(101).decode().encode("utf-16"), "deeper than 100"),
        (b"[" * 2**22, "deeper than 100"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_bad_json_is_refused_with_its_cause_and_unquoted(body, cause):
    with pytest.raises(BodyError, match=cause) as caught:
        bodies.read(body, JSON)
    assert "hunter2" not in str(caught.value)


def test_only_real_brackets_count_towards_the_depth():
    rng = random.Random(1)
    for _ in range(200):
        depth, value = rng.randint(98, 103), 0
        for _ in range(depth):
            noise = "".join(rng.choices('[]{}"\\a', k=rng.randint(0, 5)))
            value = rng.choice([[noise, value, noise], {noise: value}])
        body = json.dumps(value).encode()
        if depth <= 100:
            assert read(body, JSON) == value
        else:
            with pytest.raises(BodyError, match="deeper"):
                bodies.read(body, JSON)


def test_a_payload_field_is_read_only_if_it_is_json():
    body = urlencode({"payload": json.dumps(DOCUMENT)}).encode()
    assert bodies.read_payload(body, FORM_TYPE) == ("payload", DOCUMENT)
    assert bodies.parse(body, "payload") == DOCUMENT
    for text in ("words", nested(2000).decode()):
        assert bodies.read_payload(f"payload={text}".encode(), FORM_TYPE) == ("form", {"payload": text})


def test_dump_is_compact_utf8_and_reads_back():
    value = {"é": ["\\\ud800", 1]}
    assert bodies.dump(value) == '{"é":["\\\\\\ud800",1]}'.encode()
    assert bodies.parse(bodies.dump(value), "json") == value


def test_dump_names_what_is_not_json():
    loop, deep = [], []
    loop.append(loop)
    for _ in range(50_000):
        deep = [deep]
    causes = [({1}, "set"), (float("nan"), "NaN"), (loop, "Circular"), (deep, "deeper")]
    for value, cause in [*causes, (json.loads(nested(101)), "deeper")]:
        with pytest.raises(BodyError, match=cause):
            bodies.dump(value)
