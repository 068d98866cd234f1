"""A runner's hold on one attempt: the item that names it, and its short lease.

The run's `lease_until` is set once, as on Lambda, and is the latest that the attempt can end. `alive_until`
is what the runner renews. The claim's item is written with the run's move, so that a runner whose reply was
lost finds the same run when it asks again.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import NEW, Key, Put, Update, Write, key_of
from runbell.config.compiled import JobDefinition
from runbell.core.store import keys, run_items, runners
from runbell.core.store.engine import Engine
from runbell.core.store.names import Names
from runbell.core.store.records import Run
from runbell.core.store.runner_records import Claim, Runner
from runbell.parsing.times import DAY, SECOND

LEASE = 75 * SECOND
KEPT = 2 * DAY
"""Longer than any attempt."""


@dataclass(frozen=True)
class Taker:
    """A runner that asks for a run."""

    workspace: str
    pool: str
    token: str
    runner: str
    name: str
    claim: str
    jobs: Mapping[str, str]
    """The version of each that its copy of the app has for this pool."""
    holding: list[str]

    def name_for(self, job: str, called: Names) -> str | None:
        return runners.name_in(self.jobs, job, called)

    def takes(self, job: JobDefinition, called: Names) -> bool:
        return job["runner"] == self.pool and self.name_for(job["name"], called) is not None


class Repeated(Exception):
    """The runner's claim has a run already."""


def key(workspace: str, claim: str) -> Key:
    return Key(keys.partition(workspace, "claim", claim), "claim")


def taking(engine: Engine, taker: Taker, run: Run) -> list[Write]:
    """Joins the move that starts the run."""
    claim: Claim = {"run": run["sk"], "rev": run["rev"] + 1, "pool": taker.pool, "token": taker.token}
    claim |= {"done": 0, "ttl": keys.ttl(engine.now() + KEPT)}
    said: Runner = {"name": taker.name, "token": taker.token, "runs": [*taker.holding, run["sk"]]}
    held = runners.seeing(engine, taker.workspace, taker.pool, taker.runner, said)
    return [Put(key(taker.workspace, taker.claim), claim, expect=NEW), held]


def renew(engine: Engine, run_at: Key, claim: str) -> Run | None:
    """The run, or None if the claim is over. One that is cancelled gets no more time."""
    now = engine.now()
    renewing = Update(run_at, {"alive_until": now + LEASE}, expect={"claim": claim, "status": "running"})
    renewing.when, renewing.values = "#alive_until > :now", {"now": now}
    try:
        run: Run = engine.table.write(renewing)
    except ConditionFailed as failure:
        run = failure.old
    return run if is_held(run, claim, now) else None


def renew_untold(engine: Engine, run_at: Key, claim: str) -> Run | None:
    """For a runner that asks again what it took. If no reply reaches it, the lease must still run out."""
    run: Run = engine.table.get(run_at) or Run()
    is_new = run.get("claim") == claim and engine.now() < run_items.attempt_at(run) + LEASE
    return renew(engine, run_at, claim) if is_new else None


def is_held(run: Run, claim: str, now: int) -> bool:
    return run.get("claim") == claim and now < run_items.held_until(run)


def revoke(engine: Engine, run: Run) -> bool:
    """End a lease that has run out, unless it has just been renewed. No renewal can follow this."""
    unchanged = {"rev": run["rev"], "alive_until": run["alive_until"]}
    return engine.table.attempt(Update(key_of(run), {"alive_until": 0}, expect=unchanged))
