from tests.support import config, send

JOB = "import os\ndef job(run):\n    return {k: v for k, v in os.environ.items() if k.startswith('AWS_')}"


def test_jobs_see_nothing_of_the_users_aws_account_but_the_file_may_name_it(monkeypatch, app):
    # In this order the harness closes first. Else it would put these back once they had been undone.
    for name in ("AWS_PROFILE", "AWS_SECRET_ACCESS_KEY", "AWS_ACCOUNT_ID"):
        monkeypatch.setenv(name, "real")
    monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", "http://127.0.0.1:3001")
    h = app(config("prompt: '${AWS_ACCOUNT_ID}'"), JOB)
    h.deploy()
    send(h, 1)
    h.drain()
    assert h.api("GET", "/v1/triggers/t").json()["prompt"] == "real"
    assert "real" not in h.runs()[0]["result"].values()
    assert h.runs()[0]["result"]["AWS_ENDPOINT_URL_LAMBDA"] == "http://127.0.0.1:3001"
