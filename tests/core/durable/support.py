"""An app whose jobs are the test's own functions, and small words for durable runs."""

from runbell.parsing.times import parse_time, to_duration
from tests.support import jobs, send

SECRET = "a-long-dummy-key"
YAML = """
owner: ops@example.com
{top}
sources:
  s: {{}}
  pay: {{{pay}}}
  out: {{}}
  q: {{queue: {{}}, {queue}}}
jobs:
  j: {{handler: 'jobs:job', waits_on: [pay], connections: [key], endpoints: [bank], {job}}}
  c: {{handler: 'jobs:case', {case_job}}}
triggers:
  t: {{{source}job: j, {trigger}}}
  each: {{source: q, job: c, {consumer}}}
"""
CODE = """
code = {}
def job(run): return code["job"](run)
def case(run): return code["case"](run)
"""


def double(run):
    return run.event.data * 2


def begin(app, code, *datas, case=double, **fields):
    """Trigger `t` runs `code` on each of `datas`, and `each` runs `case` on the queue `q`."""
    blank = dict.fromkeys(("top", "pay", "queue", "job", "case_job", "trigger", "consumer"), "")
    source = "" if "cron:" in fields.get("trigger", "") else "source: s, "
    h = app(YAML.format(**blank | fields, source=source), CODE, secrets={"key": SECRET})
    ship(job=code, case=case)
    for data in datas:
        send(h, data)
        h.drain()
    return h


def ship(job=None, case=None):
    """Change the jobs' code, as a deploy does."""
    jobs().code.update({name: each for name, each in (("job", job), ("case", case)) if each})


def latest(h, trigger="t"):
    return h.runs(trigger)[-1]


def results(h, trigger="t"):
    return [run["result"] for run in h.runs(trigger)]


def timeline(h, run=None):
    return [f"{each['kind']} {each['name']} {each['status']}" for each in h.steps((run or latest(h))["id"])]


def do(h, verb, run=None, **body):
    """Cancel or replay a run, by default the latest of `t`, and do the work that follows."""
    reply = h.api("POST", f"/v1/runs/{(run or latest(h))['id']}/{verb}", body)
    assert reply.status < 300, reply.text
    h.drain()
    return reply.json()


def pay(h, data=None, entity="x", type="paid", source="pay"):
    """An event for a wait, a millisecond after whatever came before."""
    h.now += 1
    assert h.send(source, type, data, entity=entity).status == 200


def answer(h, value):
    [question] = h.questions()
    h.answer(question["id"], value)
    h.drain()


def after(duration):
    """So long after the harness's clock starts."""
    return parse_time("2027-01-01T00:00:00Z") + to_duration(duration)


def errors(app, misuses, **fields):
    """The error of a run of each function, all of which must be `dead: failed`."""
    h = begin(app, lambda run: misuses[run.event.data](run), **fields)
    for number in range(len(misuses)):
        h.now += 1
        send(h, number)
    h.drain()
    return [
        run["error"] if (run["status"], run["reason"]) == ("dead", "failed") else f"it was {run['status']}"
        for run in h.runs("t")
    ]


def unexplained(app, misuses, **fields):
    """Of (function, words) pairs, those whose error lacks the words."""
    found = errors(app, [each for each, _ in misuses], **fields)
    return [(words, error) for (_, words), error in zip(misuses, found, strict=True) if words not in error]
