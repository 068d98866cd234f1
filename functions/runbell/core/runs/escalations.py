"""The message that each escalation sends to its person, beside the trigger's one alert."""

import json

from botocore.exceptions import ClientError

from runbell.aws.clients import error_code
from runbell.aws.writes import NEW, Delete, Key, Put, Update, key_of
from runbell.core.alerting import messages
from runbell.core.store import catalog, due, keys, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.records import Notice, Run
from runbell.core.store.telemetry import recoverable
from runbell.parsing.times import DAY, HOUR

FLOOD_CAP = 20
"""Messages an hour, for each trigger. The alert's count and the list of runs have the rest."""


def post(engine: Engine, run: Run, person: str | None, reason: str, commands: list[str]) -> None:
    at = Key(keys.partition(keys.workspace_of(run), "notice", keys.name_of(run)), run["sk"])
    notice = {"person": person, "reason": reason, "commands": commands}
    engine.table.attempt(Put(at, notice | due.at(due.WATCH, at, engine.now()), expect=NEW))


def on_due(engine: Engine, item: Notice) -> None:
    workspace, trigger, now = keys.workspace_of(item), keys.name_of(item), engine.now()
    at = key_of(item)
    claiming = Update(at, due.at(due.WATCH, at, now + due.RECHECK), expect={"w": item["w"]})
    if not engine.table.attempt(claiming):
        return
    counting = Update(
        Key(keys.partition(workspace, "flood", trigger), str(now // HOUR)),
        {"ttl": keys.ttl(now + DAY)},
        add={"runs": {item["sk"]}},
        when="attribute_not_exists(#runs) OR size(#runs) < :cap OR contains(#runs, :run)",
        values={"cap": FLOOD_CAP, "run": item["sk"]},
    )
    # Once the run is resolved its alert may have had its OK, and a later ALARM would never get one.
    run = run_items.find(engine, workspace, item["sk"]) or {}
    if "unresolved" in run and engine.table.attempt(counting):
        person, commands = item.get("person"), tuple(item["commands"])
        if person:
            with recoverable("subscribing a person"):
                _subscribe(engine, workspace, person)
        message = messages.Message(
            workspace, "escalated", trigger, person, item["reason"], run=item["sk"], commands=commands
        )
        messages.publish(engine, message)
    engine.table.write(Delete(at))


def _subscribe(engine: Engine, workspace: str, person: str) -> None:
    """The deploy subscribes the people that the file names. Others are subscribed on first use."""
    mark = Key(keys.partition(workspace, "person"), person)
    found = engine.table.get_many([catalog.workspace_key(workspace), mark])
    if mark in found or person in catalog.definition(found[catalog.workspace_key(workspace)])["people"]:
        return
    try:
        engine.clients("sns").subscribe(
            TopicArn=engine.settings["RUNBELL_TOPIC"],
            Protocol="email",
            Endpoint=person,
            Attributes={"FilterPolicy": json.dumps({"owner": [person]})},
        )
    except ClientError as error:
        if error_code(error) != "InvalidParameter":  # As when they are subscribed with another filter.
            raise
    # SNS forgets a subscription that is not confirmed, so they are invited again after a while.
    engine.table.write(Put(mark, {"ttl": keys.ttl(engine.now() + 2 * DAY)}))
