"""The tool and the Lambda function of docs/agents.md, as they are printed there."""

from unittest.mock import Mock

from tests.jobs.agents.support import KEY
from tests.jobs.loopback import Model, Raw, Say, call, serving
from tests.manual.pages import example
from tests.support import jobs, send, states

AGENT = """
sources: {s: {}}
jobs:
  j: {agent: {model: "openai:gpt-4o", base_url: "%s", connection: openai, tools: ["jobs:refund"]}}
triggers:
  t: {source: s, job: j, prompt: Refund the order.}
"""


def test_an_order_is_refunded_once_however_often_the_model_asks(app, tmp_path):
    (tmp_path / "shop.py").write_text(
        "made = []\ndef refund(*args):\n    made.append(args)\n    return 'R-1'"
    )
    refund = call("refund", order="A1", dollars=20)
    with serving(Model(refund, refund, Say("Done."))) as (url, requests):
        h = app(AGENT % url, "import shop\n" + example("agents", "Tools", "python"), secrets={"openai": KEY})
        send(h, {})
        h.drain()
    assert (states(h), len(requests), jobs().shop.made) == (["succeeded"], 3, [("A1", 20)])


def test_the_function_asks_for_a_retry_until_its_export_is_ready(app, monkeypatch):
    function = {"export": Mock(side_effect=[None, 3])}
    exec(example("agents", "Lambda jobs", "python"), function)
    with serving(lambda request: Raw(200, function["handler"](request.body, None))) as (url, _):
        monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", url)
        h = app(example("agents", "Lambda jobs", "yaml"))
        h.advance("2h9m")
        assert states(h) == ["waiting:retry"]
        h.advance("2m")
    [run] = h.runs()
    assert (run["result"], run["usage"]["external_calls"]) == ({"rows": 3}, 1)
