"""A letter is a message that waits for one recipient. Anyone may post one, and the heartbeat sends it.

It is deleted only once it has been sent, so a crash can repeat one but not lose it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Literal

from runbell.aws.writes import Key, Put, Update
from runbell.core.alerting import messages
from runbell.core.alerting.messages import Message
from runbell.core.store import blobs, due, keys, secrets
from runbell.core.store.engine import Engine

if TYPE_CHECKING:
    from runbell.core.store.records import Letter


ON_CALL = "on-call"
"""As an address: whoever subscribes to the stack's `Topic`."""
Pile = Literal["alert", "report"]
"""Each recipient has two, so that no crowd of reports holds up an alert."""


def size_for(address: str) -> int:
    """The most that one message may weigh. SNS takes 256 KB, and Slack far less."""
    return 8_000 if secrets.of_address(address) else 200_000


def recipient_key(workspace: str, address: str) -> Key:
    """A subscription serves the whole stack, and has one pace. A Slack address is a workspace's secret."""
    return Key(keys.partition(workspace if secrets.of_address(address) else "", "recipient"), address)


def _partition(recipient: Key, pile: Pile) -> str:
    return keys.partition(keys.workspace_of(recipient._asdict()), "letter", pile, recipient.sk)


def post(engine: Engine, address: str, message: Message, stamp: str | None = None) -> Key:
    """Returns the key of its last part. A repeat under one `stamp` replaces a letter that still waits."""
    recipient, stamp = recipient_key(message.workspace, address), stamp or engine.stamp()
    partition = _partition(recipient, "report" if message.kind == "report" else "alert")
    parts = messages.pieces(message.reason, size_for(address))
    for number, reason in enumerate(parts, 1):
        at = Key(partition, f"{stamp}#{number:04}")
        part = replace(message, reason=reason, part=f"{number} of {len(parts)}" if parts[1:] else None)
        # In an upgrade the heartbeat may be older, and would refuse a field that it does not know.
        fields = {name: value for name, value in asdict(part).items() if value or name != "question"}
        engine.table.write(Put(at, {"message": blobs.pack_json(engine, at, fields)}))
    changes = {"seq": engine.stamp(), "workspace": message.workspace}
    engine.table.write(Update(recipient, changes | due.at(due.WATCH, recipient, engine.now())))
    engine.posted.add(recipient)
    return at


def alert(engine: Engine, message: Message) -> None:
    """To on-call, and to its owner unless that is on-call's own address."""
    post(engine, ON_CALL, message)
    if message.owner and message.owner != engine.settings.get("RUNBELL_ALERT_EMAIL"):
        post(engine, message.owner, message)


def waiting(engine: Engine, recipient: Key, pile: Pile, page: int) -> Iterator[Letter]:
    """Oldest first."""
    return engine.table.query(_partition(recipient, pile), page=page)


def read(engine: Engine, letter: Letter) -> Message:
    return Message(**blobs.unpack_json(engine, letter["message"]))
