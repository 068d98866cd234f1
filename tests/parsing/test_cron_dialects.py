import re
from datetime import datetime
from unittest.mock import patch

import pytest

from runbell.config import loader
from runbell.parsing import cron
from tests.support import config, states, told


def preview(h, text):
    return h.api("POST", "/v1/triggers/preview", {"job": "j", "cron": text})


def refusal(text):
    with pytest.raises(ValueError) as raised:
        cron.check(text)
    return str(raised.value)


def offered(message):
    return re.findall(r"(?:[Ww]rite|, or) '(.*?)'", message)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("cron(45 6 ? * 2 *)", "Mon 04 Jan 06:45"),
        ("45 6 ? * 2 *", "Mon 04 Jan 06:45"),
        ("45 6 ? * 2", "Mon 04 Jan 06:45"),
        ("0 45 6 ? * 1", "Sun 03 Jan 06:45"),
        ("0 15 10 ? * 6L 2027-2030", "Fri 29 Jan 10:15"),
        ("cron(0 9 ? * 3#2 *)", "Tue 12 Jan 09:00"),
        ("0 0 7 * * 2", "Tue 05 Jan 07:00"),
        ("rate(6 hours)", "Fri 01 Jan 06:00"),
        ("CRON_TZ=UTC cron(45 6 ? * 7 *)", "Sat 02 Jan 06:45"),
    ],
)
def test_doing_as_the_refusal_says_gives_the_time_that_was_meant(app, text, first):
    h = app(config())
    refused = preview(h, text)
    assert refused.status == 422
    mended = preview(h, offered(refused.json()["error"]["message"])[0])
    assert f"{datetime.fromisoformat(mended.json()['times'][0]):%a %d %b %H:%M}" == first


@pytest.mark.parametrize(
    ("text", "offers"),
    [
        ("cron(0/15 8-17 ? * 2-6 *)", ["0/15 8-17 * * mon-fri"]),
        ("cron(0 18 L * ? *)", ["0 18 l * *"]),
        ("cron(0 9 ? JUL MON-FRI *)", ["0 9 * jul mon-fri"]),
        ("0 9 ? * 1,7", ["0 9 * * sun,sat", "0 9 * * 1,7"]),
        ("0 0 9 ? * 2/2", ["0 9 * * mon/2", "0 9 * * 2/2"]),
        ("0 0 9 ? * FRIL", ["0 9 * * 5L"]),
        ("0 0 9 ? * L", ["0 9 * * sat"]),
        ("0 0 9 ? * 0-4", ["0 9 * * 0-4"]),
        ("0 0 12 1/1 * ? *", ["0 12 1/1 * *"]),
        ("0 9 * * 1 *", ["9 * * 1 *", "0 9 * * 1"]),
        ("0 9 1 * * 2027", ["0 9 1 * *"]),
        ("rate(1 minute)", ["* * * * *"]),
        ("rate(7 days)", ["0 0 * * sun"]),
        ("@every 1h0m0s", ["0 * * * *"]),
        ("@every 0.5h", ["*/30 * * * *"]),
        ("*/120 * * * *", ["0 */2 * * *"]),
        ("0 3 * * * /usr/bin/backup --all", ["0 3 * * *"]),
        ("0 3 * * * root backup", ["0 3 * * *"]),
    ],
)
def test_what_is_offered(text, offers):
    assert offered(refusal(text)) == offers


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("*/90 * * * *", "once every hour, not every 90 minutes"),
        ("0 0-23/36 * * *", "once every day, not every 36 hours"),
        ("0 9 1/45 * *", "at most 31"),
        ("0 9 1 */18 *", "at most 12"),
        ("0 9 * * */14", "at most 7"),
        ("cron(0/90 * ? * 2 *)", "Here it is '0/90 * * * mon', but"),
        ("@every 1h30m", "write `every`"),
        ("@every 0s", "write `every`"),
        ("rate(2 days)", "write `every`"),
        ("*/10 * * * * *", "at most once a minute"),
        ("cron(0 9 15W * ? *)", "no W or L-n"),
        ("0 9 L-3 * *", "no W or L-n"),
        ("H/15 * * * *", "no H"),
        ("cron(0 9 1 1 ? 2028)", "fires every year"),
        ("at(2027-03-01T09:00:00)", "set at to 2027-03-01T09:00:00"),
        ("TZ=Asia/Tokyo @daily", "write '@daily', and set timezone to Asia/Tokyo"),
    ],
)
def test_a_refusal_names_the_cause_or_the_fix(text, words):
    assert words in refusal(text)


@pytest.mark.parametrize(
    "text", ["*/60 */24 * */12 */7", "0 9 ? * mon", "0 9 ? * 0", "0 9 15 * ?", "0 9 * * 2"]
)
def test_what_has_one_meaning_is_taken(text):
    cron.check(text)
    assert cron.uneven(text) is None


def test_an_uneven_step_is_taken_with_a_warning(tmp_path):
    (tmp_path / "jobs.py").write_text("def job(run): ...")
    (tmp_path / "runbell.yaml").write_text(config("cron: '*/45 * * * *'"))
    [warning] = loader.load(tmp_path / "runbell.yaml").warnings
    assert "not always 45 minutes apart" in warning.message


def test_what_was_stored_before_it_was_refused_goes_on_as_it_did(app):
    monitor = "monitors:\n  m: {cron: '0 9 ? * 6', secret: m}"
    with patch.object(cron, "_check_own"), patch.object(cron.cron_dialects, "refuse"):
        h = app(config(top=monitor))
        assert (
            h.api("POST", "/v1/triggers", {"name": "old", "job": "j", "cron": "*/90 * * * *"}).status == 201
        )
    h.advance("3h")
    assert states(h, "old") == ["succeeded"] * 3
    assert h.api("GET", "/v1/triggers/old").json()["next_run_at"] == "2027-01-01T04:00:00Z"
    assert "not every 90 minutes" in h.api("PATCH", "/v1/triggers/old", {"timeout": "1m"}).text
    assert h.api("DELETE", "/v1/triggers/old").status < 300
    h.advance("31h")
    assert told(h) == ["ALARM missing_result m"]
