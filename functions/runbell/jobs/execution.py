"""One attempt, from the hint to its recorded end."""

from runbell.core.runs.attempts import Outcome
from runbell.core.runs.facts import Facts
from runbell.core.runs.shifts import Shift
from runbell.core.store import run_items, secrets, telemetry
from runbell.core.store.engine import Engine
from runbell.core.store.hints import RunHint
from runbell.errors import TimedOut
from runbell.jobs import commands, hosts
from runbell.jobs.attempt import Attempt
from runbell.jobs.logs import Log
from runbell.runtime import endings, timeouts
from runbell.runtime.protocol import Ending
from runbell.runtime.redactor import Redactor

MAX_ERROR = 1000


def work(engine: Engine, hint: RunHint) -> None:
    shift = Shift(engine, hint)
    while facts := shift.claim():
        shift.finish(facts, _attempt(facts))


def _attempt(facts: Facts) -> Outcome:
    redact = Redactor()
    log, attempt = Log(redact), Attempt(facts, redact)
    try:
        ending = _call(attempt, log, redact)
    except (Exception, endings.Leaving, TimedOut) as error:
        ending = endings.of_run(error, log.write)
    outcome = attempt.outcome(ending)
    outcome.error = outcome.error and redact(outcome.error)[:MAX_ERROR]
    outcome.log = log.text()
    if outcome.log:
        telemetry.log("job_log", run=facts.run["sk"], attempt=facts.run["attempts"], log=outcome.log)
    return outcome


def _call(attempt: Attempt, log: Log, redact: Redactor) -> Ending:
    facts, job = attempt.facts, attempt.facts.job
    values = secrets.read(facts.engine, facts.workspace, job["connections"])
    for name, value in values.items():
        redact.add(name, value)
    # The lease was counted from the claim, and so is the timeout.
    order = hosts.order(
        facts.engine, job["handler"], facts.trigger["timeout"], run_items.attempt_at(facts.run), values
    )
    if job["lambda"]:
        from runbell.jobs import remote  # Most apps have no such job, and need not load it.

        return timeouts.call(lambda: remote.call(attempt, log), order["timeout"], order["deadline"])
    order["run"] = attempt.brief()
    if job["agent"]:
        order["agent"] = attempt.agent_brief()
    if job["command"]:
        order["command"], order["terms"] = commands.brief(job), attempt.terms()
    owner = hosts.Owner(facts.workspace, "job", job["name"], tuple(job["env"].items()))
    return hosts.make(facts.engine, owner, order, attempt, log)
