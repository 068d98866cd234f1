"""The starters' JavaScript, run by node on a delivery that the engine signed."""

import json
import re
import shutil
import subprocess

import pytest

from runbell import templates
from tests.core.delivery.support import propose

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")

# Gives the code what n8n's Code node, n8n's expressions and Code by Zapier would.
RUNNER = """
const AsyncFunction = (async () => {}).constructor;
(async () => {
  const results = [];
  for (const {code, now, headers, body, item} of JSON.parse(require('fs').readFileSync(0, 'utf8'))) {
    Date.now = () => now;
    const header = (name) => headers[`webhook-${name}`];
    const given = {
      require,
      $input: {first: () => ({json: {headers}})},
      inputData: {body, id: header('id'), timestamp: header('timestamp'), signature: header('signature')},
      $json: item, $workflow: {id: 'w'}, $execution: {id: '1'}, $runIndex: 0, $itemIndex: 0,
    };
    const self = {helpers: {getBinaryDataBuffer: async () => Buffer.from(body)}};
    const running = AsyncFunction(...Object.keys(given), code).apply(self, Object.values(given));
    results.push(await running.catch((error) => error.message));
  }
  console.log(JSON.stringify(results));
})();
"""


def node(*cases):
    cases = json.dumps([{"now": 0, "headers": {}} | each for each in cases])
    return json.loads(subprocess.check_output(["node", "-e", RUNNER], input=cases, encoding="utf-8"))


def content(name):
    return next(each["content"] for each in templates.every("https://runbell.test") if each["name"] == name)


def parameter(name, step, field):
    return next(each["parameters"][field] for each in content(name)["nodes"] if each["name"] == step)


def test_the_api_serves_them_with_the_stacks_address(bank):
    reply = bank().api("GET", "/v1/templates")
    receive, send, zapier = reply.json()["items"]
    assert [each["platform"] for each in (receive, send, zapier)] == ["n8n", "n8n", "zapier"]
    assert "https://runbell.test/v1/events" in json.dumps(send["content"])
    assert not re.search("@[A-Z]+@", reply.text)


@needs_node
def test_the_receivers_accept_a_real_delivery_and_nothing_else(bank):
    h, payload = bank("approval: auto"), {"to": "Zoë ☃", "amount": 1.0}
    new = h.api("POST", f"/v1/endpoints/{h.bank['id']}/rotate").json()["secret"]
    proposal = propose(h, payload)
    [sent] = h.deliveries()

    def verdicts(code):
        def case(secret=new, **changes):
            keyed = code.replace("SECRET = ''", f"SECRET = '{secret}'")
            return {
                "code": keyed,
                "now": h.now,
                "headers": sent.headers,
                "body": sent.body.decode(),
            } | changes

        forged = [case("whsec_b3RoZXI="), case(body="{}"), case(now=h.now + 301_000), case(headers={})]
        return node(case(), case(h.bank["secret"]), case(""), *forged)

    first, second, unset, *forged = verdicts(parameter("n8n-receive-delivery", "Verify", "jsCode"))
    assert first == second
    assert first[0]["json"].items() >= {"authentic": True, "id": proposal["id"], "payload": payload}.items()
    assert ("Set SECRET" in unset, forged) == (True, [[{"json": {"authentic": False}}]] * 4)

    expression = parameter("n8n-send-event", "Send", "jsonBody").removeprefix("={{").removesuffix("}}")
    [event] = node({"code": f"return {expression}", "item": first[0]["json"]})
    assert h.api("POST", "/v1/events", json.loads(event) | {"source": "s"}).status == 200
    cause, effect = reversed(h.api("GET", "/v1/events?source=s").json()["items"])
    assert (effect["correlation_id"], effect["depth"]) == (cause["correlation_id"], 1)

    first, second, unset, *forged = verdicts(re.search("(?s)```js\n(.*?)```", content("zapier"))[1])
    assert first == second == {"id": proposal["id"], "payload": payload}
    assert ["not a delivery from Runbell" in each for each in forged] == [True] * 4
