"""Watches each pool for work that no runner is there to take."""

from collections.abc import Container, Mapping
from typing import Any

from runbell.aws.writes import Key
from runbell.config.compiled import WorkspaceDefinition
from runbell.core.alerting import watches
from runbell.core.alerting.watches import Verdict
from runbell.core.runs import lines, pools
from runbell.core.store import catalog, keys, names, run_items, runners
from runbell.core.store.engine import Engine
from runbell.core.store.records import Line, Trigger, Watch
from runbell.core.store.runner_records import Bell
from runbell.parsing.times import MINUTE, format_time

PATIENCE = 5 * MINUTE
"""For so long work may wait with no runner, as while its machine restarts."""
_NAMED = 5


def keep(engine: Engine, workspace: WorkspaceDefinition) -> None:
    """Each pool's rule has the version of its jobs, which is also what runners compare their own with."""
    name, wanted = workspace["name"], dict[str, dict[str, str]]()
    for job in workspace["jobs"].values():
        if job["runner"]:
            wanted.setdefault(job["runner"], {})[job["name"]] = job["version"]
    watched = engine.table.query(keys.partition(name, "watch", "pool"))
    stored = {each["sk"]: catalog.definition(each) for each in watched}
    for pool, jobs in wanted.items():
        if stored.pop(pool, None) != (rule := {"owner": workspace["owner"], "jobs": jobs}):
            keeping = watches.keeping(engine, name, "pool", pool, rule)
            keeping.set = {**keeping.set, **run_items.POOLED}
            engine.table.write(keeping)
    for dropped in stored:
        watches.drop(engine, name, "pool", dropped)


def deployed(engine: Engine, workspace: str, pool: str) -> dict[str, str]:
    """The version of each of the pool's jobs, by its identity."""
    watch = engine.table.get(watches.key(workspace, "pool", pool))
    return dict(catalog.definition(watch)["jobs"]) if watch else {}


def judge(engine: Engine, watch: Watch, rule: Mapping[str, Any]) -> Verdict:
    workspace, pool, now = keys.workspace_of(watch), watch["sk"], engine.now()
    if not (rung := [each for each in pools.bells(engine, workspace, pool) if "resting" not in each]):
        return Verdict(again=now + PATIENCE, idle=True)
    there = [each for each in runners.every(engine, workspace, pool) if runners.is_online(each, now)]
    able = [each for each in there if "draining" not in each]
    unserved = [bell for bell in rung if all(bell["job"] in each.get("lacks", ()) for each in able)]
    if not (stranded := _with_work(engine, workspace, pool, rule["jobs"], unserved)):
        return Verdict(again=now + MINUTE)
    if now < (since := min(each["since"] for each in stranded)) + PATIENCE:
        return Verdict(again=since + PATIENCE)
    called = names.of(engine, workspace)
    jobs = ", ".join(sorted({called.shown("job", each["job"]) for each in stranded})[:_NAMED])
    why = "no runner's copy of the app has that job" if able else "no runner is taking runs"
    triggers = engine.table.get_many(catalog.key(workspace, "trigger", each["sk"]) for each in stranded)
    return Verdict(
        f"Runs of {jobs} have waited for the pool {pool} since {format_time(since)}, and {why}.",
        owners={owner for each in triggers.values() if (owner := catalog.definition(each)["owner"])},
    )


def _with_work(
    engine: Engine, workspace: str, pool: str, jobs: Container[str], bells: list[Bell]
) -> list[Bell]:
    """With no runner to answer it, a bell outlasts its cause."""
    at = {lines.key(workspace, each["sk"]): each for each in bells}
    found: dict[Key, Line] = engine.table.get_many(at)
    working = []
    for key, bell in at.items():
        line = found.get(key, {})
        if lines.is_open(line):
            if line.get("pool") == pool and line.get("reason", "runner") == "runner":
                working.append(bell)
        elif bell["job"] in jobs and _is_missing_occurrences(engine, workspace, bell):
            working.append(bell)
        else:
            pools.silence(engine, bell)
    return working


def _is_missing_occurrences(engine: Engine, workspace: str, bell: Bell) -> bool:
    """Its line is empty only as the last was missed, or the next has yet to join. A runner ends the bell."""
    trigger: Trigger = engine.table.get(catalog.key(workspace, "trigger", bell["sk"])) or Trigger()
    if "last_real" not in trigger or trigger.get("next_at") is None:
        return False
    run = run_items.find(engine, workspace, trigger["last_real"]) or {}
    is_unmade = run.get("reason") in ("missed", "runner") or run.get("status") == "queued"
    return is_unmade and catalog.definition(trigger)["job"] == bell["job"]
