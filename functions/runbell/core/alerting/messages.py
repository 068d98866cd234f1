"""What alerts, reports and their digests say. An alert never holds a payload."""

import html
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

from runbell.core.store import names, states
from runbell.core.store.engine import Engine
from runbell.parsing.text import printable

Kind = states.AlertKind

_KINDS = {
    "silence": ("{} has gone quiet", ["sources rejections {}", "events --source {}"]),
    "missing_result": ("{} has no result", ["runs --trigger {}"]),
    "drift": ("{} missed events", ["events --source {}"]),
    "source_error": ("{} cannot be read", ["sources rejections {}"]),
    "rejections": ("{} is refusing requests", ["sources rejections {}"]),
    "dead_run": (
        "{} has dead runs",
        ["runs --trigger {} --unresolved --group error", "replay --trigger {} --status dead"],
    ),
    "escalated": ("{} needs a person", ["runs --trigger {} --status escalated --unresolved"]),
    "budget": ("{} has used up its budget", ["usage"]),
    "loop": ("{} stopped a loop", ["runs --trigger {} --status skipped"]),
    "auto_paused": ("{} was paused", ["doctor", "resume --trigger {}"]),
    "approval": ("{} awaits approval", ["proposals --status proposed"]),
    "question": ("{} has a question", ["questions"]),
    "dead_delivery": ("{} has dead deliveries", ["proposals --status dead"]),
    "engine": ("the engine of {} is behind", ["doctor"]),
    "unreachable": ("{} cannot be reached", ["doctor"]),
    "no_runner": ("{} has work and no runner", ["runners", "runs --status waiting --reason runner"]),
    "drill": ("this is only a test", []),
}

_UNSAFE = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"

OF_JOB = "job:"
"""Begins the subject of a job's budget alert, as a trigger may have the same name."""


@dataclass(frozen=True)
class Message:
    workspace: str
    kind: str
    subject: str
    owner: str | None
    reason: str
    ok: bool = False
    count: int = 1
    run: str | None = None
    commands: tuple[str, ...] = ()
    """In place of the kind's own."""
    opens: bool = False
    """It is the first of its alert."""
    part: str | None = None
    """Such as `1 of 3`, if it was too long for one message."""
    question: str | None = None


@dataclass(frozen=True)
class Worded:
    name: str
    """A pager pairs an OK with its ALARM by this, so it holds the identity, which a rename keeps."""
    title: str
    """Never a job's words."""
    reason: str
    link: str
    region: str
    commands: Sequence[str] = ()
    document: dict[str, Any] = field(default_factory=dict)
    """For machines. A report has none."""

    @property
    def subject(self) -> str:
        return self.title.encode("ascii", "replace").decode()[:99]

    @property
    def body(self) -> str:
        steps = "".join(f"\n  {command}" for command in self.commands)
        return _visible(self.reason + (steps and f"\n\nNext, with AWS_REGION={self.region}:{steps}"))

    @property
    def text(self) -> str:
        return f"{self.body}\n\nConsole: {self.link}\n"

    @property
    def entry(self) -> str:
        """As it stands in a digest."""
        return f"--- {self.title}\n{self.text}\n"


def _visible(text: str) -> str:
    """Spells out what could drive a terminal, turn text round, or not be sent at all."""
    return re.sub(_UNSAFE, lambda found: printable(found[0]), text.replace("\r\n", "\n"))


def weight(text: str) -> int:
    """Its most bytes in any form that a person is sent."""
    return len(html.escape(_visible(text), quote=False).encode())


def pieces(text: str, size: int) -> list[str]:
    """All of it, in pieces that weigh at most `size`, and end with a line where they can."""
    found = []
    while text:
        piece = text[:size]
        while (heavy := weight(piece)) > size:
            piece = piece[: len(piece) * size // heavy]
        if len(piece) < len(text) and (line := piece.rfind("\n") + 1) > len(piece) // 2:
            piece = piece[:line]
        found.append(piece)
        text = text[len(piece) :]
    return found or [""]


def next_commands(engine: Engine, message: Message) -> list[str]:
    aim = "" if engine.local else f" --stack {engine.settings['RUNBELL_STACK']}"
    if aim and message.workspace != "default":
        aim += f" --workspace {message.workspace}"
    commands = message.commands or [each.format(message.subject) for each in _KINDS[message.kind][1]]
    return [] if message.ok else [f"runbell {command}{aim}" for command in commands]


def subject_kind(kind: str, workspace: str, subject: str) -> names.Kind | None:
    """What an alert's subject is, if it is something that can be renamed."""
    if kind in ("silence", "drift", "source_error", "rejections"):
        return "source"
    fixed = kind in ("dead_delivery", "engine", "unreachable", "no_runner", "drill")
    return None if fixed or (kind, subject) == ("budget", workspace) else "trigger"


def shown(engine: Engine, workspace: str, kind: str, subject: str) -> str:
    if subject.startswith(OF_JOB):
        return OF_JOB + names.shown(engine, workspace, "job", subject.removeprefix(OF_JOB))
    about = subject_kind(kind, workspace, subject)
    return names.shown(engine, workspace, about, subject) if about else subject


def word(engine: Engine, message: Message) -> Worded:
    name = "/".join((engine.settings["RUNBELL_STACK"], message.workspace, message.kind, message.subject))
    message = replace(message, subject=shown(engine, message.workspace, message.kind, message.subject))
    alert = f"alerts/{message.kind}/{quote(message.subject, ':@')}"
    place = f"runs/{quote(message.run)}" if message.run else "" if message.kind == "drill" else alert
    place = f"questions/{message.question}" if message.question else place
    place += "" if message.kind == "drill" else f"?workspace={message.workspace}"
    where = f"({message.workspace})" + (f", part {message.part}" if message.part else "")
    if message.kind == "report":
        return _worded(engine, name, f"Report: {message.subject} {where}", message.reason, place)
    headline = message.subject if message.ok else _KINDS[message.kind][0].format(message.subject)
    title = f"{'OK' if message.ok else 'ALARM'}: {message.kind}: {headline} {where}"
    worded = _worded(engine, name, title, message.reason, place, next_commands(engine, message))
    return _for_machines(worded, message)


def digest(engine: Engine, told: Sequence[Worded]) -> Worded:
    """One message that has all of each. They are all alerts, or all reports."""
    name, entries = _digest_name(engine), "".join(each.entry for each in told).rstrip()
    if not told[0].document:
        return _worded(engine, name, f"Reports: a digest of {len(told)}", entries, "runs")
    states = Counter(each.document["NewStateValue"] for each in told)
    summary = f"{states['ALARM']} raised, {states['OK']} resolved"
    if ok := not states["ALARM"]:  # Under the digest's own name, it would end that while others are open.
        name += "/resolved"
    worded = _worded(engine, name, f"{'OK' if ok else 'ALARM'}: digest: {summary}", entries, "alerts")
    return _as_digest(engine, worded, [each.document for each in told], ok=ok)


def end_of_digests(engine: Engine) -> Worded:
    reason = "Every alert that was raised in a digest has been resolved."
    worded = _worded(engine, _digest_name(engine), "OK: digest: all resolved", reason, "alerts")
    return _as_digest(engine, worded, [], ok=True)


def _digest_name(engine: Engine) -> str:
    return f"{engine.settings['RUNBELL_STACK']}/digest"


def _as_digest(engine: Engine, worded: Worded, alerts: list[dict[str, Any]], *, ok: bool) -> Worded:
    about = Message("", "digest", engine.settings["RUNBELL_STACK"], None, worded.reason, ok, len(alerts))
    return replace(worded, document=_for_machines(worded, about).document | {"alerts": alerts})


def _worded(
    engine: Engine, name: str, title: str, reason: str, place: str, commands: Sequence[str] = ()
) -> Worded:
    link = f"{engine.settings.get('RUNBELL_PUBLIC_URL', '').rstrip('/')}/console#/{place}"
    return Worded(name, title, reason, link, engine.settings["RUNBELL_TOPIC"].split(":")[3], commands)


def _for_machines(worded: Worded, message: Message) -> Worded:
    document = {
        "AlarmName": worded.name,
        "NewStateValue": "OK" if message.ok else "ALARM",
        "NewStateReason": worded.reason,
        **{
            each: getattr(message, each) for each in ("kind", "subject", "workspace", "owner", "count", "run")
        },
        "region": worded.region,
        "next": list(worded.commands),
        "console": worded.link,
    }
    return replace(worded, document=document)
