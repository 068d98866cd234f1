import pytest

from runbell.core.checks import monitors, starts
from tests.core.intake.listings import redeploy
from tests.support import counting, told

SECRET = "s3cret+é"
URL = "/pings/default/backup/s3cret+%C3%A9"
BOTH = ["ALARM missing_result backup", "OK missing_result backup"]


@pytest.fixture
def monitor(app):
    def start(rule="every: 1h, grace: 10m", secrets=None):
        yaml = f"owner: o@example.com\nmonitors:\n  backup: {{{rule}, secret: ping}}"
        return app(yaml, secrets={"ping": SECRET} if secrets is None else secrets)

    return start


def ping(h, suffix="", method="GET"):
    reply = h.request(method, URL + suffix)
    assert reply.status == 200, reply.text
    h.drain()


def shown(h):
    [view] = h.api("GET", "/v1/monitors").json()["items"]
    return view


def test_one_that_is_never_pinged_alerts_from_its_creation_and_a_success_resolves(monitor):
    h = monitor()
    assert shown(h)["status"] == "new"
    h.advance("69m")
    assert (told(h), shown(h)["status"]) == ([], "late")
    h.advance("1m")
    assert (told(h), shown(h)["status"]) == (BOTH[:1], "down")
    assert h.alerts()[0]["owner"] == "o@example.com"
    assert h.alerts()[0]["next"][0].startswith("runbell monitors")
    ping(h)
    assert (told(h), shown(h)["status"], shown(h)["expected_at"]) == (BOTH, "up", "2027-01-01T02:10:00Z")


def test_each_kind_of_success_puts_the_deadline_off(monitor):
    h = monitor()
    for method, suffix in [("GET", ""), ("POST", "/0"), ("HEAD", "/")]:
        h.advance("65m")
        ping(h, suffix, method)
    h.advance("69m")
    assert told(h) == []
    h.advance("1m")
    assert told(h) == BOTH[:1]


def test_a_cron_is_expected_in_its_own_zone(monitor):
    h = monitor("cron: '0 3 * * mon-fri', timezone: America/New_York, grace: 30m")
    h.advance("8h20m")  # It is Friday.
    ping(h)
    h.advance("3d9m")
    assert told(h) == []
    h.advance("1m")
    assert (
        "due at 2027-01-04T08:00:00Z (its schedule is in America/New_York)" in h.alerts()[0]["NewStateReason"]
    )


def test_a_start_that_never_finishes_alerts_after_the_grace_however_often_it_starts(monitor):
    h = monitor()
    ping(h, "/start")
    h.advance("9m")
    ping(h)
    for _ in range(2):
        ping(h, "/start")
        assert (told(h), shown(h)["status"]) == ([], "running")
        h.advance("5m")
    assert "started at 2027-01-01T00:09:00Z and has not finished" in h.alerts()[0]["NewStateReason"]


@pytest.mark.parametrize(("suffix", "words"), [("/fail", "a failure"), ("/137", "exit code 137")])
def test_a_failure_alerts_at_once_and_only_a_success_resolves_it(monitor, suffix, words):
    h = monitor()
    ping(h, suffix)
    assert words in h.alerts()[0]["NewStateReason"]
    ping(h, "/start")
    h.advance("3m")
    assert told(h) == BOTH[:1]
    ping(h)
    assert told(h) == BOTH


def test_a_failure_is_told_even_when_a_success_follows_before_the_heartbeat(monitor):
    h = monitor()
    h.request("GET", URL + "/1")
    ping(h)
    assert told(h) == BOTH


def test_refusals_count_for_nothing_and_never_show_the_secret(monitor, caplog):
    h = monitor()
    h.advance("1h")
    cases = [
        ("GET", URL + "x", 401),
        ("GET", "/pings/default/backup/%FF", 401),
        ("GET", "/pings/default/backup", 404),
        ("GET", "/pings/default/s3cret/backup", 404),
        ("GET", URL.replace("default", "other"), 404),
        ("GET", URL + "/done", 404),
        ("DELETE", URL, 405),
    ]
    replies = [h.request(method, path) for method, path, _ in cases]
    assert [reply.status for reply in replies] == [status for *_, status in cases]
    h.advance("10m")
    assert told(h) == BOTH[:1]
    ping(h)
    assert "s3cret" not in str([caplog.text, replies, h.alerts(), shown(h)])


def test_until_its_secret_is_set_no_ping_is_taken(monitor):
    h = monitor(secrets={})
    assert h.request("GET", URL).status == 503
    h.set_secret("ping", SECRET)
    ping(h)


def test_a_deploy_keeps_changes_and_drops_it(monitor, tmp_path):
    h = monitor("every: 1d, grace: 0s")
    h.advance("5h")
    h.deploy()
    assert shown(h)["expected_at"] == "2027-01-02T00:00:00Z"
    redeploy(h, tmp_path, "1d", "1h")
    h.advance("59m")
    assert told(h) == []
    h.advance("1m")
    assert told(h) == BOTH[:1]
    redeploy(h, tmp_path, "  backup", "#")
    h.drain()
    assert (told(h), h.request("GET", URL).status) == (BOTH, 404)


@pytest.mark.parametrize(
    ("rule", "pinged", "expected"),
    [
        ("cron: '0 2 * * *', grace: 10m", "119m1s", "2027-01-02T02:00:00Z"),
        ("cron: '0 2 * * *', grace: 10m", "118m59s", "2027-01-01T02:00:00Z"),
        ("cron: '0,1 2 * * *', grace: 10s", "120m5s", "2027-01-01T02:01:00Z"),
        ("cron: '0,1 2 * * *', grace: 10s", "120m58s", "2027-01-02T02:00:00Z"),
        ("cron: '0 * * * *', grace: 90m", "119m30s", "2027-01-01T02:00:00Z"),
    ],
)
def test_a_success_counts_for_the_occurrence_that_it_is_just_ahead_of(monitor, rule, pinged, expected):
    h = monitor(rule)
    h.advance(pinged, outage=True)
    ping(h)
    assert shown(h)["expected_at"] == expected


def test_a_host_whose_clock_is_ahead_pages_only_when_it_stops(monitor):
    h = monitor("cron: '0 * * * *', grace: 5m")
    h.advance("59m57s")
    for _ in range(3):
        ping(h)
        h.advance("1h")
    assert told(h) == []
    h.advance("6m")
    assert "due at 2027-01-01T04:00:00Z" in h.alerts()[0]["NewStateReason"]


def test_another_runs_success_does_not_hide_a_stuck_one_but_later_resolves_it(monitor):
    h = monitor()
    ping(h, "/start?rid=slow")
    h.advance("5m")
    for suffix in ("/start?rid=slow", "/start?rid=quick+%C3%A9", "/0?rid=quick+%C3%A9"):
        ping(h, suffix)
    assert (shown(h)["status"], shown(h)["started_at"]) == ("running", "2027-01-01T00:00:00Z")
    h.advance("5m")
    assert "started at 2027-01-01T00:00:00Z with rid slow and has not" in h.alerts()[0]["NewStateReason"]
    h.advance("20m")
    assert (told(h), shown(h)["status"]) == (BOTH[:1], "down")
    ping(h, "?rid=next")
    assert (told(h), shown(h)["status"]) == (BOTH, "up")


@pytest.mark.parametrize(("start", "end"), [("?rid=a", ""), ("", "?rid=a")])
def test_a_job_that_names_only_one_of_its_pings_still_finishes(monitor, start, end):
    h = monitor()
    ping(h, "/start" + start)
    ping(h, end)
    h.advance("30m")
    assert (told(h), shown(h)["status"]) == ([], "up")


def test_starts_that_never_end_do_not_grow_the_monitor_for_ever(monitor, monkeypatch):
    monkeypatch.setattr(starts, "MOST", 3)
    h = monitor()
    for n in range(5):
        ping(h, f"/start?rid={n}")
    assert len(starts.of(monitors.every(h.engine, "default")["backup"])) == 3
    h.advance("10m")
    assert (told(h), starts.of(monitors.every(h.engine, "default")["backup"])) == (BOTH[:1], {})


def test_a_wrong_secret_is_shown_and_named_in_the_alert_and_costs_one_write_a_minute(monitor):
    h = monitor()
    h.advance("1h")
    with counting(h) as calls:
        assert {h.request("GET", URL + "-old").status for _ in range(5)} == {401}
    assert (calls["UpdateItem"], shown(h)["last_refused_at"]) == (1, "2027-01-01T01:00:00Z")
    h.advance("10m")
    assert "refused at 2027-01-01T01:00:00Z, as the path does not hold" in h.alerts()[0]["NewStateReason"]
