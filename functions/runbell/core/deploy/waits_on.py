"""`waits_on`: marks the sources whose events get pointers, so that ingest need not read the jobs."""

from runbell.aws.writes import ABSENT, Update, key_of
from runbell.config.compiled import WorkspaceDefinition
from runbell.core.deploy.renames import Plan
from runbell.core.intake import passes
from runbell.core.store import catalog, keys, sources, states
from runbell.core.store.engine import Engine
from runbell.parsing.times import MINUTE

_SPREAD = sources.MAX_AGE + MINUTE // 2
"""Until then an ingest may have the source as it was, or be in a request that began so. So may a pass."""


def sources_of(workspace: WorkspaceDefinition) -> set[str]:
    return {source for job in workspace["jobs"].values() for source in job["waits_on"]}


def start(engine: Engine, plan: Plan) -> None:
    """Before the jobs are saved. A source that is new is marked as it is made."""
    for name in sources_of(plan.wanted):
        if (stored := plan.stored["source"].get(name)) and "awaited_since" not in stored:
            own = catalog.definition(stored)
            spread = _SPREAD + (passes.TIMEOUT if own["poll"] or own["cross_check"] else 0)
            engine.table.write(Update(key_of(stored), {"awaited_since": engine.now() + spread}))


def stop(engine: Engine, plan: Plan) -> None:
    """A wait that has begun must still get its event, so a mark stays until a deploy finds none."""
    wanted, workspace = sources_of(plan.wanted), plan.wanted["name"]
    unwanted = [
        each for id, each in plan.stored["source"].items() if "awaited_since" in each and id not in wanted
    ]
    waiting = keys.state_partition(workspace, states.label("waiting", "event", unresolved=False) or "")
    if unwanted and not engine.table.first(waiting, index="state"):
        for each in unwanted:
            engine.table.write(Update(key_of(each), {"awaited_since": ABSENT}))
