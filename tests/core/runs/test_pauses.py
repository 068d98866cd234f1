import pytest

from tests.support import config, send, states, told


@pytest.mark.parametrize("scope", ["", "/jobs/j", "/triggers/t"])
def test_a_pause_holds_event_runs_and_outlasts_a_deploy(app, tmp_path, scope):
    h = app(config())
    send(h, 1)
    h.api("POST", f"/v1{scope}/pause", {"reason": "incident"})
    (tmp_path / "runbell.yaml").write_text(config("prompt: New.", "connections: []", top="retention: 9d"))
    h.deploy()
    send(h, 2)
    h.advance("3h")
    assert (states(h), told(h)) == (["waiting:paused"] * 2, [])
    h.api("POST", f"/v1{scope}/resume")
    h.drain()
    assert states(h) == ["succeeded"] * 2


def test_paused_occurrences_are_skipped_and_page_nobody(app):
    h = app(config("cron: '0 * * * *'"))
    h.api("POST", "/v1/triggers/t/pause")
    h.advance("2h10m")
    h.api("POST", "/v1/triggers/t/resume")
    h.advance("2h")
    assert (states(h), told(h)) == (["skipped:paused"] * 2 + ["succeeded"] * 2, [])


SECRET = "def job(run):\n    return len(run.secret('k'))"


def test_a_run_waits_for_its_connection(app):
    h = app(config(job="connections: [k]"), SECRET)
    send(h, 1)
    h.advance("10m")
    assert (states(h), told(h)) == (["waiting:connection"], [])
    h.set_secret("k", "hush")
    h.advance("1m")
    assert h.runs()[0]["result"] == 4


def test_three_missing_connections_in_a_row_pause_the_trigger(app):
    h = app(config("cron: '0 * * * *'", "connections: [k]"), SECRET)
    h.advance("4h")
    assert states(h) == ["skipped:connection"] * 3 + ["skipped:paused"]
    h.set_secret("k", "hush")
    h.api("POST", "/v1/triggers/t/resume")
    h.advance("1h")
    assert (states(h)[-1], told(h, "auto_paused")[-1]) == ("succeeded", "OK auto_paused t")


def test_a_failing_secret_store_is_not_a_missing_connection(app, failures):
    h = app(config(job="connections: [k]"), SECRET, secrets={"k": "hush"})

    def fail(**_):
        raise ConnectionError

    h.engine.clients("ssm").meta.events.register("before-call", fail)
    send(h, 1, 2, 3)
    h.advance("3m")
    h.engine.clients("ssm").meta.events.unregister("before-call", fail)
    h.advance("2m")
    assert (states(h), told(h)) == (["succeeded"] * 3, [])
    failures.clear()


def test_a_job_reads_only_the_secrets_that_it_declares(app):
    h = app(config(), SECRET, secrets={"k": "hush"})
    send(h, 1)
    h.drain()
    assert "add it to its connections" in h.runs()[0]["error"]


def test_a_paused_triggers_runs_outlast_its_archiving_and_someone_is_told(app, tmp_path):
    h = app(config())
    h.api("POST", "/v1/triggers/t/pause")
    send(h, 1, 2)
    h.drain()
    (tmp_path / "runbell.yaml").write_text("jobs: {j: {handler: 'jobs:job'}}")
    h.deploy()
    h.advance("61m")
    assert (states(h), told(h)) == (["waiting:paused"] * 2, ["ALARM missing_result t"])
    h.api("POST", f"/v1/runs/{h.runs()[0]['id']}/cancel")
    h.api("POST", "/v1/triggers/t/resume")
    h.advance("2m")
    assert (states(h), told(h)[1:]) == (["cancelled", "succeeded"], ["OK missing_result t"])
