"""`runbell doctor --drill` against a deployed stack whose roles are enforced."""

import json
import time
from types import SimpleNamespace

import pytest

from runbell.cli import main
from runbell.cli.drill import waiting
from tests.deploy.test_stack import Deployed

pytestmark = pytest.mark.deploy
STEPS = ("dead letter", "webhook", "ping", "timer", "alarm", "alert", "people")


def test_the_drill_passes_and_leaves_the_team_nothing(account, project, monkeypatch, capsys):
    stack = Deployed(account, project, "drilled")

    def wait(seconds):  # Without waiting for the next minute.
        time.sleep(seconds)
        stack.invoke("Heartbeat")

    monkeypatch.setattr(waiting, "time", SimpleNamespace(sleep=wait))
    subscribers = account.client("sns").list_subscriptions()["Subscriptions"]
    capsys.readouterr()
    with stack.aimed_at(), pytest.raises(SystemExit):
        main(["doctor", "--drill", "--json", "--stack", stack.name])
    items = json.loads(capsys.readouterr().out)["items"]
    print(*items, sep="\n")
    found = {each["check"]: each for each in items}
    late = found.pop("drill timer")  # How late is up to this machine.
    assert late["status"] != "problem" and "A timer fired" in late["detail"]
    assert "spoils gzipped JSON" in found["drill gzip"]["detail"]  # As this gateway does.
    passing = ["quota", "vpc", "api", "dead runs", "alerts", *(f"drill {s}" for s in STEPS if s != "timer")]
    assert {name: found[name]["status"] for name in passing} == dict.fromkeys(passing, "ok")
    assert account.client("sns").list_subscriptions()["Subscriptions"] == subscribers
    assert {run["trigger"] for run in stack.api("GET", "/v1/runs")["items"]} <= {"listing"}
