"""What was done to an app, and what should follow from it. Nothing here knows how the engine works."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.apps.drawing import KINDS

ENDED = ("succeeded", "skipped", "cancelled", "dead", "escalated")
WORKSPACE = "default"


def request(kind, to, data):
    """Two are identical if they are equal."""
    return kind, to, json.dumps(data, sort_keys=True)


@dataclass
class Attempt:
    mark: str
    run: str
    job: str = ""
    trigger: str = ""
    read: dict = field(default_factory=dict)
    wrote: dict = field(default_factory=dict)
    asked: list = field(default_factory=list)
    ending: str | None = None
    """`succeeded` or `postponed`, if the code came to one of those."""
    overtaken: bool = False
    forfeit: bool = False
    """Its run was cancelled, or its lease ran out, while it ran."""
    call: str | None = None
    """It is no attempt, but the function of this step in one. Its `ending` is then `kept`."""


@dataclass
class Replay:
    goes_on_from: set
    """The runs whose requests it does not repeat."""
    void: Counter
    """By run and request, the proposals that had been rejected, dismissed or had expired."""
    steps_of: set
    """Those of them since the last fresh start, whose steps it has."""


class Model:
    def __init__(self, app, now):
        self.began = now
        self.deploys = []
        """Each is when it was made, and the app."""
        self.ids = {}
        """For every name that was ever used."""
        self.latest = {}
        """For every id, dropped or not, the last app that had it."""
        self.deployed(app, now)
        self.acknowledged = {}
        """For each event's id, its source, type and data."""
        self.attempts = []
        """In the order in which their code ended."""
        self.onces = []
        self.replays = {}
        self.paused, self.cancelled, self.approved = set(), set(), set()
        self.answers = []
        """For each try at a delivery, its id, its payload and the endpoint's status."""
        self.given, self.before, self.awaited = defaultdict(list), {}, {}
        """By run and durable call: what it gave each time, the emit before it, and what it waits for."""
        self.notes = {}
        """By job, what an operator has put in its memory."""
        self.answered, self.woken = {}, set()
        self.turns, self.refunds = [], []
        """The run and the turn of each call of an agent's model, and the ticket of each refund."""

    @property
    def app(self):
        return self.deploys[-1][1]

    def deployed(self, app, now):
        self.deploys.append((now, app))
        for kind in KINDS:
            for id, thing in app.of(kind).items():
                self.ids[thing.name], self.latest[id] = id, app

    def thing(self, id):
        app = self.latest[id]
        return (app.sources | app.jobs | app.triggers)[id]

    def name_of(self, id):
        return self.thing(id).name

    def in_force(self, instant):
        """Two apps, at the instant of a deploy."""
        ends = [at for at, _ in self.deploys[1:]] + [instant]
        return [app for (at, app), end in zip(self.deploys, ends, strict=True) if at <= instant <= end]

    def versions(self, trigger):
        return [app for _, app in self.deploys if trigger in app.triggers]

    def owners(self, trigger):
        return {app.owner(trigger) for app in self.versions(trigger)}

    def job_of(self, trigger):
        return self.thing(trigger).fields["job"]

    def is_paused(self, trigger):
        """The runs of a trigger that was paused and then dropped alert like any other long wait."""
        return bool(self.paused & {WORKSPACE, self.job_of(trigger), *({trigger} & self.app.triggers.keys())})

    def note_once(self, attempt, key, happened):
        """Either the action has just happened, or the attempt has been told that it did."""
        self.onces.append((attempt, key, happened))

    def has_happened(self, key):
        return any(happened and key == each for _, each, happened in self.onces)

    def family(self, run, runs):
        """The runs of its event on its trigger, oldest first."""
        mine = run["event_id"], self.ids[run["trigger"]]
        return [each for each in runs if (each["event_id"], self.ids[each["trigger"]]) == mine]

    def since(self, run, runs):
        return [each for each in self.family(run, runs) if each["id"] >= run["id"]]

    def may_replay(self, run, runs, fresh):
        if any(each["status"] not in ENDED for each in self.family(run, runs)):
            return False
        if self.job_of(self.ids[run["trigger"]]) not in self.app.jobs:
            return False
        statuses = [each["status"] for each in self.since(run, runs)]
        return fresh or run["status"] == "succeeded" or "succeeded" not in statuses

    def replayed(self, new, run, runs, proposals, fresh):
        earlier, steps_of = set(), set()
        if not fresh and run["status"] != "succeeded":
            for id in (each["id"] for each in self.since(run, runs)):
                earlier |= {id} | (self.replays[id].goes_on_from if id in self.replays else set())
                steps_of = {id} | (self.replays[id].steps_of if id in self.replays else set())
        void = Counter(
            (each["run_id"], request("proposal", each["endpoint"], each["payload"]))
            for each in proposals
            if each["status"] in ("rejected", "expired") or each["dismissed_by"]
        )
        self.replays[new] = Replay(earlier, void, steps_of)

    def effects(self, kept):
        """By run and request, how many should have taken effect."""
        made = defaultdict(Counter)
        for attempt in kept:
            has = Counter(made[attempt.run])
            if replay := self.replays.get(attempt.run):
                for run in replay.goes_on_from:
                    has += {each: count - replay.void[run, each] for each, count in made[run].items()}
            made[attempt.run] += Counter(attempt.asked) - has
        return Counter({(run, each): count for run in made for each, count in made[run].items()})
