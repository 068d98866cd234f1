"""Draws an app, and the edits that a later deploy makes to it.

A source, job or trigger is known throughout by its first name, its id, and triggers refer to ids. A rename
that does not say `renamed_from` drops one thing and adds another, which has an id of its own.
"""

import random
from copy import deepcopy
from dataclasses import dataclass, field

import yaml

KINDS = ("sources", "jobs", "triggers")
OWNERS = ("ann@example.com", "bob@example.com", "cy@example.com")
READERS = ("ann@example.com", "dee@example.com", "slack:news")
TYPES = ("a", "b")
KEY = "data.key || 'none'"
HOOK = {"provider": "token", "secret": "hook", "type": 'headers."x-type"'}


@dataclass
class Call:
    """A durable call: see `durable_work`."""

    kind: str
    name: str
    lasts: str
    emits_first: bool
    source: str | None = None
    type: str | None = None
    wording: int = 0


@dataclass
class Script:
    """What a job's code does: see `work`."""

    pages: int = 1
    cursor: bool = False
    """It keeps its page in memory. Otherwise each attempt asks again for all the pages so far."""
    counts: bool = False
    emits_to: str | None = None
    proposes: bool = False
    copies: int = 1
    pays_from: int | None = None
    """The first page on which it calls `run.once`."""
    spends: str | None = None
    calls: list[Call] = field(default_factory=list)
    """With any, it does one page in each step, and none outside them."""


@dataclass
class Thing:
    name: str
    fields: dict
    renamed_from: str | None = None
    by_api: bool = False
    script: Script | None = None

    @property
    def names(self):
        return [self.name, *filter(None, [self.renamed_from])]


@dataclass
class App:
    top: dict
    sources: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    triggers: dict = field(default_factory=dict)

    def of(self, kind):
        return getattr(self, kind)

    def written(self, thing):
        fields = dict(thing.fields)
        for word in fields.keys() & {"source", "job"}:
            fields[word] = self.of(f"{word}s")[fields[word]].name
        if awaited := {call.source for call in getattr(thing.script, "calls", ()) if call.kind == "wait"}:
            fields["waits_on"] = [self.sources[id].name for id in sorted(awaited)]
        return fields | ({"renamed_from": thing.renamed_from} if thing.renamed_from else {})

    def text(self):
        parts = {
            kind: {each.name: self.written(each) for each in self.of(kind).values() if not each.by_api}
            for kind in KINDS
        }
        return yaml.safe_dump(deepcopy(self.top | parts), default_flow_style=None, sort_keys=False, width=110)

    def __str__(self):
        by_api = [f"# by API: {t.name}: {self.written(t)}\n" for t in self.triggers.values() if t.by_api]
        return "".join([self.text(), *by_api, *(f"# {j.name}: {j.script}\n" for j in self.jobs.values())])

    def matching(self, source, type):
        return {
            id
            for id, trigger in self.triggers.items()
            if trigger.fields.get("source") == source and type in trigger.fields.get("types", [type])
        }

    def owner(self, trigger):
        fields = self.triggers[trigger].fields
        return fields.get("owner") or self.jobs[fields["job"]].fields.get("owner") or self.top["owner"]


def _overflow(chance):
    return {"overflow": "skip"} if chance.random() < 0.25 else {}


def _keyed(chance):
    return {"key": KEY} if chance.random() < 0.5 else {}


def _concurrency(chance):
    return {"limit": chance.choice([1, 2, 2])} | _keyed(chance) | _overflow(chance)


def _rate(chance):
    runs, per = chance.choice([(1, "30s"), (2, "1m"), (2, "5m"), (2, "1h")])
    return {"runs": runs, "per": per} | _keyed(chance) | _overflow(chance)


def _budget(chance):
    caps = chance.choice([{"runs": chance.randint(2, 4)}, {"tokens": chance.choice([25, 45])}])
    return {chance.choice(["hourly", "hourly", "daily"]): caps} | _overflow(chance)


def _trigger_budget(chance):
    return chance.choice([_budget(chance), _budget(chance), {"run": {"tokens": 25, "actions": 1}}])


def _cron(chance):
    """A few occurrences in the first minutes, so that a long wait costs nothing."""
    return f"{','.join(map(str, sorted(chance.sample(range(1, 13), 3))))} 0 1 1 *"


# Each optional field, how often it is there, and how its value is drawn.
WORKSPACE = {"budget": (0.1, _budget)}
JOB = {
    "concurrency": (0.25, _concurrency),
    "rate": (0.15, _rate),
    "budget": (0.15, _budget),
    "connections": (0.15, lambda chance: ["crm"]),
    "owner": (0.3, lambda chance: chance.choice(OWNERS)),
}
TRIGGER = {
    "concurrency": (0.4, _concurrency),
    "rate": (0.25, _rate),
    "budget": (0.25, _trigger_budget),
    "retry": (0.8, lambda chance: {"attempts": chance.randint(1, 2), "initial": chance.choice(["5s", "2m"])}),
    "on_crash": (0.2, lambda chance: "escalate"),
    "approval": (0.5, lambda chance: "auto"),
    "owner": (0.5, lambda chance: chance.choice(OWNERS)),
}
LISTENER = TRIGGER | {
    "types": (0.3, lambda chance: [chance.choice(TYPES)]),
    "cooldown": (0.12, lambda chance: {"period": "2m"} | _keyed(chance)),
    "debounce": (0.12, lambda chance: {"period": "20s"} | _keyed(chance)),
    "max_runs_per_chain": (0.1, lambda chance: 2),
}


def _optional(chance, table):
    return {name: value(chance) for name, (odds, value) in table.items() if chance.random() < odds}


def _script(chance, sources):
    return Script(
        pages=chance.choice([1, 2, 3]),
        cursor=chance.random() < 0.5,
        counts=chance.random() < 0.6,
        emits_to=chance.choice(sources) if chance.random() < 0.6 else None,
        proposes=chance.random() < 0.5,
        copies=chance.choice([1, 1, 1, 2]),
        pays_from=chance.choice([None, 0, 0, 0, 1]),
        spends=chance.choice([None, None, "spend", "reserve"]),
    )


def _trigger(chance, app, first):
    fields = {"job": chance.choice(list(app.jobs)), "timeout": "1m", "expect_within": "5m"}
    if first or chance.random() < 0.65:
        source = "s0" if first else chance.choice(list(app.sources))
        return fields | {"source": source} | _optional(chance, LISTENER)
    when = {"cron": _cron(chance)} if chance.random() < 0.7 else {"at": "2027-01-01T00:02:00Z"}
    return fields | when | _optional(chance, TRIGGER)


def draw(chance):
    app = App({"owner": "ops@example.com", "min_interval": "1m"} | _optional(chance, WORKSPACE))
    app.sources = {"s0": Thing("s0", dict(chance.choice([{}, HOOK]))), "s1": Thing("s1", {})}
    for id in ["j0", "j1"][: chance.choice([1, 2, 2])]:
        fields = {"handler": "jobs:work", "endpoints": ["bank"]} | _optional(chance, JOB)
        app.jobs[id] = Thing(id, fields, script=_script(chance, ["s0", "s1", "s1", "s1"]))
    for n, id in enumerate(["t0", "t1", "t2"][: chance.choice([1, 2, 2, 3])]):
        app.triggers[id] = Thing(id, _trigger(chance, app, n == 0), by_api=n > 0 and chance.random() < 0.15)
    if sum(each.fields.get("source") == "s1" for each in app.triggers.values()) == 1:
        app.sources["s1"].fields = chance.choice([{}, {"queue": {}}])
    # Drawn apart, so that each seed keeps the app and the steps by which `test_teeth` knows it.
    apart, app.top["people"] = random.Random(app.text()), list(READERS)
    for trigger in app.triggers.values():
        trigger.fields |= _optional(apart, {"report_to": (0.5, lambda chance: chance.sample(READERS, 2))})
    return app


def _call(chance, app, name):
    kind = chance.choice(["step", "step", "step", "sleep", "wait", "wait", "ask", "map"])
    call = Call(kind, name, chance.choice(["10s", "2m", "9m", "9m"]), chance.random() < 0.3)
    fitting = [id for id, each in app.sources.items() if ("queue" in each.fields) == (kind == "map")]
    call.source, call.type = chance.choice(fitting), chance.choice([None, *TYPES])
    return call


def draw_durable(chance):
    """As `draw`, with calls in its jobs and a queue for their maps."""
    app = draw(chance)
    for source in app.sources.values():
        source.fields = {name: each for name, each in source.fields.items() if name != "queue"}
        source.fields["entity"] = "data.key"
    app.sources["sq"] = Thing("sq", {"queue": {}})
    app.jobs["jq"] = Thing("jq", {"handler": "jobs:work", "endpoints": ["bank"]}, script=Script())
    fields = {
        "source": "sq",
        "job": chance.choice(["jq", "jq", "j0"]),
        "timeout": "1m",
        "expect_within": "5m",
    }
    app.triggers["tq"] = Thing("tq", fields | _optional(chance, TRIGGER))
    for id in sorted({"j0", app.triggers["t0"].fields["job"]}):
        calls = [_call(chance, app, f"{id}-{n}") for n in range(chance.randint(2, 4))]
        app.jobs[id].script.calls = [Call("step", "first", "", False), *calls]  # All that a case makes.
    return app


def draw_agent(chance):
    """As `draw`, and the first trigger's job is an agent: see `agent_work`."""
    app = draw(chance)
    job = app.jobs[app.triggers["t0"].fields["job"]]
    del job.fields["handler"]
    tools = {"tools": ["jobs:page", "jobs:refund"], "approve": ["refund"]}
    job.fields["agent"] = {"model": "bedrock:scripted", "max_tokens": 20} | tools
    kinds = ["page", *chance.choices(["page", "refund", "refund"], k=2)]
    job.script.calls = [Call(kind, kind, "", False) for kind in kinds]
    for each in app.jobs.values():  # So that a run's tokens are all its model's.
        each.script.spends = None
    for fields in (app.top, *(each.fields for each in (*app.jobs.values(), *app.triggers.values()))):
        for caps in fields.get("budget", {}).values():
            if "tokens" in caps:  # Room for a call's reservation, and for a few calls more.
                caps["tokens"] = 2000 + 10 * caps["tokens"]
    return app


def change_calls(chance, app, script, name):
    """Add, move or drop one. Answers them all."""
    first, *calls = script.calls
    how = chance.choice(["add", "add", "move", "drop"]) if calls else "add"
    call = _call(chance, app, name) if how == "add" else calls.pop(chance.randrange(len(calls)))
    if how != "drop":
        calls.insert(chance.randint(0, len(calls)), call)
    script.calls = [first, *calls]
    return [f"{call.kind} {call.name}" for call in script.calls]


def in_file(app, kind):
    return [id for id, each in app.of(kind).items() if not each.by_api]


def edit(chance, app, kind, id):
    """Add, redraw or remove one optional field. Answers which."""
    fields = app.of(kind)[id].fields
    table = JOB if kind == "jobs" else LISTENER if "source" in fields else TRIGGER
    table = table | ({"cron": (1, _cron)} if "cron" in fields else {})
    name = "cron" if "cron" in fields and chance.random() < 0.5 else chance.choice(list(table))
    if name in fields and name != "cron" and chance.random() < 0.5:
        del fields[name]
    else:
        fields[name] = table[name][1](chance)
    return f"{name}: {fields.get(name)}"


def rename(app, kind, id, name):
    thing = app.of(kind)[id]
    thing.name, thing.renamed_from = name, thing.name


def replace(app, kind, id, name):
    """A rename that does not say so."""
    thing = app.of(kind)[name] = app.of(kind).pop(id)
    thing.name, thing.renamed_from = name, None
    for trigger in app.triggers.values():
        if trigger.fields.get(kind[:-1]) == id:
            trigger.fields[kind[:-1]] = name
    for job in app.jobs.values():
        if job.script.emits_to == id:
            job.script.emits_to = name
        for call in job.script.calls:
            call.source = name if call.source == id else call.source
