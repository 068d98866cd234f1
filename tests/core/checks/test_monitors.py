import pytest

from tests.core.intake.listings import redeploy
from tests.support import told

SECRET = "s3cret+é"
URL = "/ping/default/backup/s3cret+%C3%A9"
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
        ("GET", "/ping/default/backup/%FF", 401),
        ("GET", "/ping/default/backup", 404),
        ("GET", "/ping/default/s3cret/backup", 404),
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
