"""A runner's own copy of the app, when it is older than the deployed one."""

from tests.faults.agent_flows import CODE, taking
from tests.runner.support import by_hand, pooled, work
from tests.support import jobs, redeploy, send, states


def test_an_approval_that_a_deploy_adds_holds_on_an_older_copy(app):
    agent = "agent: {model: 'bedrock:x', tools: ['jobs:refund']}"
    h = app(pooled().replace("handler: 'jobs:job'", agent), CODE)
    runner = by_hand(h)
    redeploy(h, "'jobs:refund']", "'jobs:refund'], approve: refund")
    with taking(("refund", {"order": 7})):
        send(h, 1)
        work(h, runner)
    assert (states(h), jobs().calls) == (["waiting:answer"], [])


def test_a_change_to_a_module_that_the_job_imports_is_a_difference(app, tmp_path):
    (tmp_path / "books").mkdir()
    files = {"books/__init__": "", "books/a": "from . import b", "books/b": "import books.a", "unused": ""}
    for name, code in files.items():
        (tmp_path / f"{name}.py").write_text(code)
    h = app(pooled(), "def job(run):\n    from books.a import b")
    runner, found = by_hand(h), []
    for name in ("unused", "books/b"):
        (tmp_path / f"{name}.py").write_text("FIXED = True")
        h.deploy()
        found.append(runner.report("serving", ())["differs"])
    assert found == [[], ["j"]]


def test_a_change_to_a_limit_or_an_owner_is_no_difference(app):
    h = app(pooled(), "def job(run): pass")
    runner = by_hand(h)
    redeploy(h, "handler:", "concurrency: {limit: 2}, owner: ada@example.com, handler:")
    assert runner.report("serving", ())["differs"] == []
