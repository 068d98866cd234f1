"""What stops a deploy before it writes anything: state that it would leave behind, and the API's triggers."""

from collections.abc import Iterator
from functools import partial

from runbell.config.compiled import WORKER_MARGIN, addresses_outside
from runbell.core.deploy.renames import KINDS, Plan
from runbell.core.runs.memory import is_in_use
from runbell.core.store import catalog, due, keys, names, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.records import Trigger
from runbell.parsing.times import format_duration


def problems(engine: Engine, plan: Plan) -> Iterator[str]:
    """Each as a sentence with its fix."""
    for kind, new, old in plan.merges:
        yield (
            f"the {kind} {new!r} cannot be renamed from {old!r}, as both exist and each has its own state. "
            f"To keep {old!r}'s, drop {new!r} in a deploy of its own first. Otherwise remove `renamed_from`"
        )
    for identity, problem in api_conflicts(plan):
        name = plan.before.shown("trigger", identity)
        yield f"{problem}. Archive it first, with `runbell triggers archive {name}`, or change one of them"
    yield from _too_long(engine, plan)
    for monitor in plan.wanted["monitors"].keys() & plan.after.called["trigger"].keys():
        yield f"the monitor {monitor!r} has a trigger's first name, and would share its alert. Use another"
    monitored = catalog.definition(plan.item)["monitors"] if "definition" in plan.item else ()
    for name, item in plan.live("trigger").items():
        if item["managed_by"] == "api" and name in plan.wanted["monitors"] and name not in monitored:
            yield (
                f"the monitor {name!r} has the name of a trigger that was made through the API, "
                "and would share its alert. Use another"
            )
    for kind in KINDS:
        live = plan.live(kind)
        added = [id for id in plan.entries(kind) if id not in live]
        dropped = list(plan.dropped(kind)) if added else []
        # Runs made since the deploy began go on under the archived trigger, as do any made later in it.
        in_hand = run_items.in_hand(engine, plan.wanted["name"]) if dropped else ()
        busy = {keys.name_of(each) for each in in_hand if each["sk"] < plan.began}
        found = engine.each(partial(_state, engine, plan, kind, added, busy), dropped)
        for identity, state in zip(dropped, found, strict=True):
            if state:
                old, new = plan.before.shown(kind, identity), plan.after.shown(kind, added[0])
                yield (
                    f"this deploy adds the {kind} {new!r} and drops {old!r}, which {state}. "
                    f"If that is a rename, say `renamed_from: {old}` on the new {kind}. "
                    f"If not, drop {old!r} in a deploy of its own"
                )


def _too_long(engine: Engine, plan: Plan) -> Iterator[str]:
    """Triggers made through the API, whose timeout fitted only while their job had a runner."""
    longest = engine.worker_timeout - WORKER_MARGIN
    for identity, item in plan.live("trigger").items():
        trigger = catalog.definition(item)
        job, before = plan.wanted["jobs"].get(trigger["job"]), plan.stored["job"].get(trigger["job"])
        is_moved = job and before and not job["runner"] and catalog.definition(before)["runner"]
        if is_moved and item["managed_by"] != "file" and trigger["timeout"] > longest:
            yield (
                f"the trigger {plan.before.shown('trigger', identity)!r} was made through the API, and "
                f"its timeout of {format_duration(trigger['timeout'])} needs its job to keep a runner. "
                f"Lower it to {format_duration(longest)} first, or archive the trigger"
            )


def api_conflicts(plan: Plan) -> Iterator[tuple[str, str]]:
    """Each trigger made through the API that the file would replace, rival or leave with nothing."""
    wanted = plan.wanted
    queues = {name for name, source in wanted["sources"].items() if source["kind"] == "queue"}
    consumed = {trigger["source"] for trigger in wanted["triggers"].values()} & queues
    stored = plan.stored["source"]
    becoming = {
        name for name in queues & stored.keys() if catalog.definition(stored[name])["kind"] != "queue"
    }
    jobs, senders = plan.dropped("job"), plan.dropped("source")
    item: Trigger
    for identity, item in plan.live("trigger").items():
        if item["managed_by"] == "file":
            continue
        job, source = catalog.definition(item)["job"], catalog.definition(item)["source"] or ""
        it = f"the trigger {plan.before.shown('trigger', identity)!r} was made through the API"
        if identity in wanted["triggers"]:
            yield identity, f"{it}, and the file has one of that name"
        elif source in consumed:
            yield identity, f"the queue {plan.after.shown('source', source)!r} already has a consumer: {it}"
        elif item["status"] == "active" and (job in jobs or source in senders):
            kind: names.Kind = "job" if job in jobs else "source"
            name = plan.before.shown(kind, job if job in jobs else source)
            yield identity, f"{it}, and its {kind} {name!r} is dropped with no `renamed_from: {name}`"
        elif item["status"] == "active":
            for key, address in addresses_outside(plan.following_its_job(item), wanted["people"])[:1]:
                yield identity, f"{it}, and the file no longer names {address}, which is in its `{key}`"
        consumed |= {source} & becoming


def _state(
    engine: Engine, plan: Plan, kind: names.Kind, added: list[str], busy: set[str], identity: str
) -> str | None:
    """What would be left behind if this were in truth a rename."""
    workspace, item = plan.wanted["name"], plan.stored[kind][identity]
    if "pause" in item:
        return "is paused"
    if kind == "job" and item.get("acts"):
        return "has `once` keys"
    if kind == "job" and is_in_use(engine, workspace, identity):
        return "has memory"
    if kind == "job" and "acts" not in item:
        return "may have `once` keys"
    if kind == "trigger":
        if _is_cooling(engine, item):
            return "has a cooldown"
        at = item.get("fired_at") or item.get("next_at", due.NEVER)  # One that is due fires as it is dropped.
        if at <= engine.now() and any(plan.wanted["triggers"][each]["at"] == at for each in added):
            return "has already fired at that time"
    own = _triggers_of(plan, kind, identity)
    is_busy = any(each in busy or _has_waiting_runs(engine, workspace, each) for each in own)
    return "has runs that have not ended" if is_busy else None


def _triggers_of(plan: Plan, kind: names.Kind, identity: str) -> list[str]:
    """A source's include those whose job `waits_on` it, as their runs would wait for its events in vain."""
    if kind == "trigger":
        return [identity]
    jobs = plan.stored["job"].items() if kind == "source" else ()
    waiting = {id for id, each in jobs if identity in catalog.definition(each)["waits_on"]}
    every = {id: catalog.definition(each) for id, each in plan.stored["trigger"].items()}
    return [id for id, each in every.items() if each[kind] == identity or each["job"] in waiting]


def _is_cooling(engine: Engine, trigger: Trigger) -> bool:
    rule = catalog.definition(trigger)["cooldown"]
    partition = run_items.runs_partition(keys.workspace_of(trigger), trigger["sk"])
    return bool(rule and engine.table.first(partition, low=keys.floor(engine.now() - rule["period"])))


def _has_waiting_runs(engine: Engine, workspace: str, trigger: str) -> bool:
    labels = (states.label("waiting", reason, unresolved=False) or "" for reason in states.REASONS["waiting"])
    partitions = (keys.state_partition(workspace, label, trigger) for label in labels)
    return any(engine.table.first(each, index="trigger_state") for each in partitions)
