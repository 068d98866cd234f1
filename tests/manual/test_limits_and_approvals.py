"""The first apps of docs/limits.md and docs/approvals.md do what those pages say."""

import re
from pathlib import Path

from tests.support import states


def blocks(page, language):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def test_a_ticket_is_answered_once_it_is_quiet_and_its_spending_is_recorded(app):
    [yaml], [code] = blocks("limits.md", "yaml"), blocks("limits.md", "python")
    h = app(yaml, code, secrets={"zendesk": "dummy-secret", "crm": "dummy-crm-key"})
    for id in ("first", "second"):
        h.send("tickets", "updated", {"detail": {"id": 1, "requester_id": 2}}, id=id)
    h.advance("29s")
    assert sorted(states(h)) == ["skipped:debounce", "waiting:debounce"]
    h.advance("2s")
    [usage] = [run["usage"] for run in h.runs() if run["status"] == "succeeded"]
    assert (usage["tokens"], usage["external_calls"]) == (1830, 1)


def test_the_test_of_an_approval_passes(tmp_path, monkeypatch):
    [yaml], (job, _, test) = blocks("approvals.md", "yaml"), blocks("approvals.md", "python")
    (tmp_path / "runbell.yaml").write_text(yaml)
    (tmp_path / "jobs.py").write_text(job)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(test, names)
    assert names["delivery"].url == "https://hooks.bank.example/pay"
