"""The shape of each kind of stored item, and of the effects in it. Ingest imports this only for types.

Times are milliseconds since the epoch. A field that does not apply is absent, so the same shape also
describes a change to an item, in which `ABSENT` removes a field. See also `durable_records` and
`runner_records`.
"""

from typing import Any, Literal

from typing_extensions import TypedDict

from runbell.config.compiled import Retry
from runbell.core.store.states import Reason, Status

Blob = bytes | str  # Compressed bytes, or the key of the S3 object that holds them.
InLine = Literal["again", "ticket", "fresh"]  # How a run is in its trigger's line, in the order served.
ProposalStatus = Literal["proposed", "rejected", "expired", "queued", "retrying", "delivered", "dead"]


class Row(TypedDict, total=False):
    """What any item can have."""

    pk: str  # `workspace#kind`, then any names: see `keys`.
    sk: str
    v: int  # The earliest format whose code may change it.
    w: str  # A random mark of the last write.
    ttl: int  # In seconds: when DynamoDB may delete it.
    due_lane: str  # With `due_at`, when it is next looked at: see `due`.
    due_at: int
    quiet_until: int
    stumbles: int  # How many times in a row handling it has failed, the last at `stumbled_at`.
    stumbled_at: int


Listed = TypedDict("Listed", {"list": str}, total=False)  # noqa: UP013
"""Declared apart, since a field of this name would hide the type."""


class Run(Row, Listed, total=False, closed=True):
    """One firing of a trigger. `sk` is its id, and `list` and the two state keys place it in the indexes."""

    state_key: str
    trigger_state_key: str
    rev: int  # Every move raises it and is conditional on it, so it is also the lease's token.
    status: Status
    reason: Reason
    note: str  # Why it waits or was skipped, in words.
    error: str
    job: str
    versions: str  # The stored versions of its job and trigger, with a space between.
    event: str  # The reference of its stored event.
    event_id: str  # The sender's id for that event.
    absorbed: set[str]  # The other events that a debounce gave it.
    pinned: bool  # It is keeping its events from expiring.
    retention: int
    fault: str  # Why the trigger's `when` failed, for admission to report.
    scheduled_for: int  # The occurrence, on a schedule.
    backfill: bool  # A backfill made it.
    takes_turns: bool  # So did that, or it fell due during one: see `backfills`.
    missed: int  # How many occurrences this skip stands for.
    related: str  # The run that caused this skip.
    created_at: int
    started_at: int  # When its first attempt began.
    attempt_at: int  # When the latest began, if that is not the first.
    ended_at: int
    wake_at: int  # When its wait ends by the clock.
    ready_at: int  # Since when only limits have kept it from going on, if not since it was made.
    screened: bool  # It has passed loops, cooldown and debounce.
    cooldown_until: int
    gathers_at: str  # While it leads a burst: the gate of its arrivals, and the bytes that it has `gathered`.
    gathered: int
    holds: list[str]  # The gates at which it has a slot or a key.
    wanted: bool  # Another run waits for that slot, so its end must move the line.
    in_line: InLine  # It waits in its trigger's line,
    waits_at: str  # or at this gate.
    skips: bool  # It waits at a key only until another run takes it.
    places: list[str]  # The gates at which it has a place.
    order: str  # What those sort by, if not its id.
    ticket: str  # This and the next are how formats 1 and 2 parked it: see `recalls`.
    held_until: int
    lease_until: int  # While an attempt may be running.
    pool: str  # Its job's `runner`, when it was last looked at.
    runner: str  # The name of the one that made its latest attempt.
    claim: str  # While a runner has it: see `claims`. The runner renews `alive_until`.
    alive_until: int
    worker: str  # How formats 1 and 2 named the process that made that attempt.
    attempts: int  # The number of the latest attempt.
    failures: int  # How many attempts are used up.
    deferrals: int  # Attempts that used none up.
    sheds: int  # Budget windows in which it spent and was then stopped.
    history: list[Blob]  # Packed lists of its attempts, with their logs.
    result: Blob
    kept: list[Blob]  # The emits and proposals that have taken effect: see `replays.Request`.
    withdrawn: Blob  # The marks of the proposals that a replay makes again, even before a call that is kept.
    emitted: int  # How many of each it has made before its last attempt.
    proposed: int
    carried: Blob  # Those that format 1 held back at a postponement, until they take effect.
    journal: str  # Where its steps are, once they must outlast an attempt: see `journal`.
    open_waits: list[str]  # The positions there of those that may be waiting,
    waits_for: str  # and of the one that it is waiting for, which it has done since `waits_since`.
    waits_since: int
    waited: int  # How long its earlier ones took.
    case: str  # The item of a `map` whose outcome it is: see `cases`.
    earlier_jobs: set[str]  # Others that it or the runs that it replays have run, whose actions count for it.
    tokens: int  # This and the next three are what it has used.
    cost_microusd: int
    actions: int
    external_calls: int
    spent: str  # A mark of the last addition to those, so that a repeat counts once.
    owes: dict[str, int]  # The reservation of a model call under way, which is charged if its worker dies.
    acting: list[str]  # The actions to ask about if its worker dies.
    unknown: list[str]  # The actions whose outcome a person must settle.
    unresolved: bool  # Dead or escalated, and neither dismissed nor replayed with success.
    escalated_to: str
    replay_of: str
    fresh: bool  # It is a replay that started over.
    request: str  # A digest of the `Idempotency-Key` that made this replay.
    replayed_by: str  # Its latest replay.
    replay_request: str  # Where format 1 kept that replay's `request`.
    resolved_by: str  # The replay that succeeded in its place.
    by: str  # This and the next two name the token that made, cancelled or dismissed it.
    cancelled_by: str
    dismissed_by: str


class Event(Row, Listed, total=False, closed=True):
    """`sk` is its reference. The fields from `id` to `depth` are those of `runbell.Event`.

    It has `list` only if it was stored without a run, which would have stood for it in the index.
    """

    id: str
    type: str
    version: str
    time: int
    entity: str
    state_key: str  # Places it in the `state` index, under its entity.
    origin: str
    fingerprint: str
    correlation_id: str
    causation_id: str
    depth: int
    parent_run: str  # The run that emitted it.
    ancestors: list[str]  # The triggers whose runs led to it.
    case: str  # For its runs, if a `map` made it.
    body: Blob
    format: str  # How `bodies.parse` reads the body.
    via: str  # Set if it did not come from the sender, but from a cross-check.
    retention: int
    triggers: list[str]  # Those that matched as it arrived.
    wide: Blob  # In place of `triggers` if they are many, of which `matched` is the count.
    matched: int
    pending: Blob  # Their routes, until runs too many for one transaction are made.
    later: set[str]  # The ids of runs made since, by replays.
    beside: set[str]  # The replays of events that a debounce gave to its run.
    rematched: set[str]  # The triggers that `events replay` has given a run.
    pins: set[str]  # The runs that keep it from expiring.


class Seen(Row, total=False, closed=True):
    """Makes another arrival of an id a duplicate `until` then.

    A body's claim has `until:<type>` and `event:<type>` instead, with a digest of each type that it came as.
    """

    until: int
    event: str  # The latest event that had it, and the `first`.
    first: str
    fingerprint: str


class Gate(Row, total=False):
    """It also has `h:<run id>` for each slot or key, `s:<time>` for a rate's starts, and `t:<time>` for its
    trigger's last success: see `slots` and `gates`."""

    limit: int
    used: int
    fits: int  # The limit under which no item of its slots was found to hold too many.
    starts: int  # How many a rate has ever let through.
    seq: str  # Changes whenever it is made due.
    unanswered: int  # Visits since then.
    waiting: bool  # The rest are of formats 1 and 2. Its line may hold tickets.
    held: bool
    held_for: Reason
    note: str
    list: str
    last_success_at: int


class Place(Row, total=False, closed=True):
    run: str


class Line(Row, total=False, closed=True):
    """Of a trigger's waiting runs: see `lines`. It is open while it has `front` or `tickets`."""

    front: str  # No run before this id is known to be in it without a ticket,
    checked: str  # and none before this one is.
    pinned_to: str  # Those before this one have pinned their events.
    tickets: bool
    seq: str  # Changes with all else, but for a move forward of those three.
    reason: Reason  # Why its first run could not start, in words, and when the clock may change that.
    note: str
    until: int
    timer: int  # When a baton that has been sent will arrive.
    unanswered: int  # Visits since a worker last came for a baton.
    pool: str  # That of the last run to write this.
    list: str


class Recall(Row, total=False, closed=True):
    """A changed limit that has yet to reach the runs that wait for it. `sk` is whose: see `recalls`."""

    changed: set[str]
    reason: Reason  # The reason of the runs that are being read, and the last of them.
    read_to: str
    seq: str


class Pause(TypedDict, total=False):
    by: str
    reason: str
    at: int


class Defined(Row, total=False):
    """An item that holds a definition. `sk` is its identity: see `names`."""

    definition: str  # As JSON: read it with `catalog.definition`.
    created_at: int
    pause: Pause
    resumed: Pause


class Workspace(Defined, total=False, closed=True):
    names: str  # As JSON, once anything has been renamed: see `names`.
    kept_from: int  # Runs from before this may have expired, under a `retention` that has since been raised.
    adding: list[str]  # The sources of a deploy that has not finished.


class Job(Defined, total=False, closed=True):
    version: str  # Names the stored copy of this definition.
    archived: bool  # It is no longer in runbell.yaml.
    acts: bool  # Whether it has ever begun an action. Format 1 did not say.


class Source(Defined, total=False, closed=True):
    retention: int  # The workspace's, so that ingest need not read that.
    called: str  # Its name, if that is not its identity. It too spares ingest a read.
    awaited_since: int  # Some job `waits_on` it, and its events have had pointers since then.
    archived: bool
    first_at: int  # It had no event before. `created_at` is set again if it returns from the archive.


class Trigger(Defined, total=False, closed=True):
    version: str
    status: Literal["active", "disabled", "archived"]  # `disabled` is a schedule with no occurrence left.
    managed_by: Literal["file", "api"]
    edit: str  # Changes with each save, and a firing is conditional on it.
    changed_at: int
    changed_by: str
    former_sources: list[str]  # By which a feed knows whose events its runs may have had.
    next_at: int  # The next occurrence.
    fired_at: int  # The last one, once there is no next.
    last_real: str  # The latest occurrence's run, skips aside.
    retimed_at: int  # When its times last changed, if it had fired at the earlier ones.
    backfilled_at: int  # When a backfill last made runs, until an occurrence finds them all ended.
    strikes: set[str]  # The runs in a row that found a connection missing.


class Memory(Row, total=False, closed=True):
    """A job's memory."""

    values: Blob  # Each key's value as JSON text.
    secrets: Blob  # The name and value of each connection that those hold.


class Backfill(Row, total=False, closed=True):
    """An occurrence whose first run a backfill made. It has no TTL, as nothing else says that it ever ran."""

    run: str


class Action(Row, total=False, closed=True):
    """The claim behind one key of `run.once` or `run.idempotent`."""

    key: str
    state: Literal["begun", "done", "undone"]
    arguments: str  # A digest.
    token: str  # Names this beginning of it, made `at` by `run` under `lease_until`.
    at: int
    run: str
    lease_until: int
    list: str
    result: Blob
    secret: bool  # The result holds a connection's value, so only jobs see it.
    shown: Blob  # Such a result, less that value.
    awaited: bool  # A plain function returned an awaitable, so later callers await the result too.
    waiters: set[str]  # The runs that are escalated until it is settled.
    settled_by: str
    settled_at: int


class Alert(Row, total=False, closed=True):
    state: Literal["open", "resolved"]
    detail: str
    owner: str  # Of the latest cause.
    owners: set[str]  # Of all its causes, and those of them who have been `told`.
    told: set[str]
    commands: list[str]
    count: int  # How many causes it has had `since` it opened.
    since: int
    cause: str  # The latest, so that a repeat counts once.
    seq: str  # Changes with each cause.
    until: int  # It resolves then, or when the partition `while_any` is empty, or once `cleared`.
    while_any: str
    cleared: bool
    busy_until: int  # One heartbeat has it until then.
    sent: int  # Messages so far, the last at `sent_at` and with `sent_count`.
    sent_at: int
    sent_count: int
    owes_ok: bool
    resolved_at: int
    opened_at: int  # Once it is resolved, this and the next keep `since` and `count`.
    last_count: int


class Notice(Row, total=False, closed=True):
    """An escalation's message, until the heartbeat has posted it. `sk` is the run."""

    person: str
    reason: str
    commands: list[str]


class Recipient(Row, total=False, closed=True):
    """`sk` is an address. It is due while letters wait for it: see `letters` and `rounds`."""

    seq: str  # Changes with each letter, the latest of which came from `workspace`.
    workspace: str
    busy_until: int  # One heartbeat has it until then.
    ends: list[int]  # When the latest tries ended: see `pace`.
    hour: int  # In which it has been `reported` to so many times.
    reported: int
    digest_at: int  # The earliest for its next digest of reports.
    failing_since: int
    error: str
    not_before: int  # It has asked to be left alone until then.
    alerted: str  # The workspace that has its `unreachable` alert.


class Letter(Row, total=False, closed=True):
    message: Blob  # A `messages.Message`, as JSON.


class Rung(Row, total=False, closed=True):
    """Marks an alarm that on-call has open. Only the mark of the digests' own alarm has fields."""

    owner: set[str]  # Of the alerts that have been in a digest, and so the attributes of its OK.
    kind: set[str]


class Watch(Defined, total=False, closed=True):
    """Its definition is its judge's rule."""

    since: int
    alerting: Literal["opening", "open"]
    owners: set[str]  # Those whom its open alert covers, if its judge names them.
    seq: int  # Counts pings or rejections, of which the judge has `seen` so many.
    seen: int
    failed_passes: int  # This and the next two count the rejections that are not of a request.
    bad_items: int
    never_arrived: int
    uncounted: bool  # Some rejections may have come too fast to be counted.
    last: str  # A heartbeat's latest event.
    expect: int  # The occurrence whose result is awaited.
    read_to: str  # While that is overdue: the last run that was read, and those that were `pending`.
    pending: list[str]
    waited_at: int  # When a run was last made to wait, on a trigger that is not looked at routinely.
    changed_at: int  # The rest are a monitor's.
    pinged_at: int
    started_at: int
    succeeded_at: int
    failed_at: int
    exit_code: int
    failing: bool
    failures: int  # Of which so many were `told`.
    told: int
    stuck: str  # Says which run with a `rid` never finished. Until then each is a `started:<rid>`.
    refused_at: int  # When a ping last had the wrong secret, and the `refusal` that it got.
    refusal: str


class Standing(Row, total=False, closed=True):
    """The grounds of a problem: see `standing`. `sk` is the key of its alert or watch."""

    marks: list[list[str]]  # The key of each item that it rests on, and the `w` that this had.
    trigger: str
    source: str
    after: str


class Feed(Row, total=False, closed=True):
    """`sk` is its workspace, with `#events` for the feed of those: see `feeds`."""

    since: str
    read_to: str
    stamps: bytes  # Compressed JSON: each trigger's or source's newest stamps between those two.
    dormant: bool  # Nobody has read it and little happens, so the heartbeat comes only when it is stale.


class Summary(Row, total=False, closed=True):
    """The newest runs of the trigger `sk`, or events of the source `sk`: see `summaries`."""

    notes: Blob
    more: bool
    position: str  # In the feed.
    queried_at: int
    until: int


class Leased(Row, total=False):
    lease: str  # The holder's token: see `leases`.
    lease_until: int


class Pass(Leased, total=False, closed=True):
    """A source's poll or cross-check."""

    every: int
    created_at: int
    asked: bool  # A hint is on its way to a worker.
    began_at: int
    good_at: int  # When the last good pass began.
    failures: int
    cursor: bytes
    read_to: str  # The last event that the expr `read_for` has been applied to.
    read_for: str


class Lineage(TypedDict):
    """What an emit or a delivery carries of the run that set it off."""

    origin: str
    correlation_id: str
    causation_id: str
    depth: int
    parent_run: str


class Undelivered(Row, total=False, closed=True):
    """Marks a dead delivery, whose id is `sk`, until it is retried or dismissed."""

    trigger: str  # Formats 1 to 5 did not say.


class Proposal(Leased, total=False, closed=True):
    """With its delivery. The fields that the API shows are described in docs/approvals.md."""

    list: str
    state_key: str
    trigger_state_key: str
    status: ProposalStatus
    run_id: str
    position: int  # Among its run's proposals.
    early: bool  # It was kept before its run's last attempt.
    trigger: str
    job: str
    owner: str
    endpoint: str
    endpoint_id: str
    body: Blob
    payload_hash: str
    size: int
    policy: str  # As JSON.
    lineage: Lineage
    retention: int
    retry: Retry
    cap: int  # On its run's external calls.
    attempts: int  # Requests sent in all.
    tries: int  # Leases taken in this round.
    hints: int  # Hints that no worker has answered.
    held: bool  # By the workspace's pause, or its endpoint's pace.
    error: str
    last_status: int
    reason: str
    created_at: int
    expires_at: int
    wake_at: int
    attempted_at: int
    ended_at: int
    approved_at: int
    approved_by: str
    rejected_at: int
    rejected_by: str
    retried_by: str
    dismissed_by: str


class Hold(Row, total=False, closed=True):
    """Of a paused workspace, or with these fields, of an endpoint: see `pacing`."""

    prompt_until: int
    slow_until: int
    trial_until: int  # A try is under way that will show which it is.
    waiting: str  # It may have tickets. This changes with each.


class SlowLane(Row, total=False, closed=True):
    holds: set[str]  # The keys of those that wait for it.
    until: int  # A round is under way.


class Endpoint(Row, total=False, closed=True):
    name: str
    url: bytes  # Encrypted, as is `secret`.
    secret: bytes
    retiring: list[dict[str, Any]]  # Each earlier `secret`, and `until` when it signs.
    created_at: int
    created_by: str
    rotated_at: int


class Token(Row, total=False, closed=True):
    workspace: str
    name: str
    scopes: list[str]
    pool: str  # Whose runs the scope `run` takes.
    created_at: int
    digest: str  # Of its value, on the copy that is found by name.


class Effect(TypedDict, total=False, closed=True):
    """What must follow a change. `do` picks its row in `outbox.EFFECTS`, and the fields that it has."""

    do: Literal[
        "alert", "emit", "emit_early", "propose", "report", "report_to", "resume", "supersede", "abandon",
        "count_case", "closed", "rejudge",
    ]  # fmt: skip
    kind: Any  # alert: the arguments of `alerts.open_`.
    subject: str
    detail: str
    options: dict[str, Any]
    emits: list[tuple[str, ...]]  # emit: each one's source, type, JSON and any entity.
    lineage: Lineage
    ancestors: list[str]
    after: int  # emit_early: how many the run had `emitted` before these.
    proposal: Proposal  # propose: with its `id` and its JSON `body`.
    id: str  # report_to: the stamp of the letters, whose `body` is the result of `run` as text.
    body: str
    run: str  # report: the run that became unresolved at `rev`. supersede: the replay of `event`.
    rev: int
    event: str
    action: list[str]  # resume: the key of the settled action.
    step: list[str]  # closed: a question's step, and its `run`. abandon, count_case, rejudge: only `run`.
