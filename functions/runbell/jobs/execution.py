"""One attempt, from the hint to its recorded end."""

from runbell.core.runs.attempts import Outcome
from runbell.core.runs.facts import Facts
from runbell.core.runs.shifts import Shift
from runbell.core.store import run_items
from runbell.core.store.engine import Engine
from runbell.core.store.hints import RunHint
from runbell.errors import TimedOut
from runbell.jobs import commands, hosts, showing
from runbell.jobs.attempt import Attempt, State
from runbell.jobs.journal import Contents
from runbell.jobs.logs import Log
from runbell.jobs.shelf import Shelf
from runbell.runtime import endings, timeouts
from runbell.runtime.protocol import Ending
from runbell.runtime.redactor import Redactor


def work(engine: Engine, hint: RunHint) -> None:
    shift = Shift(engine, hint)
    while facts := shift.claim():
        shift.finish(facts, _attempt(facts))


def _attempt(facts: Facts) -> Outcome:
    redact = Redactor()
    log, attempt = Log(redact), Attempt(facts, redact, State(), Shelf(), Contents())
    try:
        with showing.shown(facts, log):
            ending = _call(attempt, log)
    except (Exception, endings.Leaving, TimedOut) as error:
        ending = endings.of_run(error, log.write)
    outcome = attempt.outcome(ending)
    outcome.log = log.text()
    return outcome


def _call(attempt: Attempt, log: Log) -> Ending:
    facts, job = attempt.facts, attempt.facts.job
    # The lease was counted from the claim, and so is the timeout.
    order = hosts.order(
        facts.engine, job["handler"], facts.timeout, run_items.attempt_at(facts.run), attempt.secrets()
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
