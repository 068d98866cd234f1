"""Stores what an example starts from, as the engine would have kept it."""

from collections.abc import Iterator, Mapping
from email.message import EmailMessage
from typing import Any

from botocore.exceptions import ClientError, ParamValidationError

from runbell.aws.writes import ABSENT, Key, Put, Update, present
from runbell.config.compiled import WorkspaceDefinition
from runbell.core.durable import joins, maps, waking
from runbell.core.intake import events
from runbell.core.runs import actions, journal
from runbell.core.runs.memory import Memory
from runbell.core.store import blobs, keys, names, places
from runbell.core.store.durable_records import Step
from runbell.core.store.engine import Engine
from runbell.core.store.keys import GateId
from runbell.core.store.records import Event, Run
from runbell.parsing import bodies
from runbell.parsing.draft import Draft
from runbell.parsing.times import format_time, parse_time
from runbell.runtime import memory as job_memory
from runbell.testing import buckets, shapes


class Seeder:
    def __init__(self, engine: Engine, workspace: WorkspaceDefinition) -> None:
        self._engine, self._workspace, self._name = engine, workspace, workspace["name"]
        self._stored: list[tuple[str, str]] = []

    def _put(self, bucket: str, key: str, body: bytes) -> None:
        try:
            buckets.put(self._engine, bucket, key, body)
        except (ClientError, ParamValidationError):
            raise ValueError(f"S3 does not take the bucket {bucket!r} or the key {key!r}") from None
        self._stored.append((bucket, key))

    def close(self) -> None:
        """So that the next example does not find this one's files."""
        for bucket, key in self._stored:
            self._engine.clients("s3").delete_object(Bucket=bucket, Key=key)

    def memory(self, job: str, values: Mapping[str, Any]) -> None:
        if values:
            checked, stored = job_memory.Memory({}), Memory(self._engine, self._name, job)
            checked.update(values)
            stored.note(**checked.use())
            self._engine.table.write(*stored.commit())

    def last_success(self, trigger: str, time: str) -> None:
        at = places.gate_key(self._name, GateId("trigger", trigger))
        self._engine.table.write(Update(at, {"last_success_at": parse_time(time)}))

    def draft(self, event: shapes.Event, source: str, default_type: str = "event") -> Draft:
        """With its file or its mail put in their bucket."""
        draft = event.draft(default_type)
        match event.file, draft.data:
            case None, _:
                pass
            case shapes.Content() as file, {"bucket": str(bucket), "key": str(key)}:
                self._put(bucket, key, file.read())
            case _:
                raise ValueError("an event with a `file` needs `bucket` and `key` in its data")
        if event.attachments:
            draft.data = self._mail(source, draft.data, [each.read() for each in event.attachments])
            draft.body, draft.format = bodies.dump(draft.data), "json"
        return draft

    def _mail(self, source: str, data: Any, contents: list[bytes]) -> dict[str, Any]:
        """Its data, pointing into this app's inbox, which need not be the one that the mail came to."""
        inbox = self._workspace["sources"][source]["email"] if source in self._workspace["sources"] else None
        if inbox is None:
            raise ValueError(f"only an email source's events have `attachments`, and {source!r} is not one")
        entries = data.get("attachments") if isinstance(data, dict) else None
        if not isinstance(entries, list) or [*map(type, entries)] != [dict] * len(contents):
            raise ValueError("`attachments` needs as many objects in data.attachments, one for each")
        mail, prefix = EmailMessage(), inbox["prefix"] or ""
        mail.set_content("")
        for content in contents:
            mail.add_attachment(content, "application", "octet-stream", filename="attachment")
        key = str(data.get("key") or self._engine.stamp())
        place = {"bucket": inbox["bucket"], "key": prefix + key.removeprefix(prefix)}
        self._put(place["bucket"], place["key"], mail.as_bytes())
        about = [place | {"part": part, "size": len(content)} for part, content in enumerate(contents)]
        return {**data, **place, "attachments": [a | b for a, b in zip(entries, about, strict=True)]}

    def event(self, stream: str, draft: Draft) -> Event:
        return events.build(self._engine, self._name, stream, draft, self._workspace["retention"])

    def actions(self, run: Run, given: shapes.Given) -> None:
        for each in given.actions:
            # A key may hold the run's id, which ends differently here if its trigger has been renamed.
            name = each.key.replace(given.run_id, run["sk"]) if given.run_id else each.key
            at, result = actions.key(self._name, run["job"], name), each.result
            item = {"state": "done", "key": name, "result": blobs.pack_json(self._engine, at, result)}
            self._engine.table.write(Put(at, present(item | {"awaited": each.awaited or ABSENT})))

    def steps(self, run: Run, calls: list[shapes.Call]) -> None:
        self._engine.table.write_many(self._journal(run, calls))

    def _journal(self, run: Run, calls: list[shapes.Call]) -> Iterator[Put]:
        for number, call in enumerate(calls):
            at, now = Key(journal.partition(run), journal.position(number)), self._engine.now()
            step = Step(pk=at.pk, sk=at.sk, kind=call.kind, name=call.name, within=call.within or ABSENT)
            step |= {"status": "done", "run": run["sk"], "rev": -1, "prior": number - 1}
            step |= {"started_at": now, "ended_at": now, "awaited": call.awaited or ABSENT}
            step |= waking.result(self._engine, at, self._result(call))
            if call.kind == "map":
                succeeded = sum(each.status == "succeeded" for each in call.cases)
                step |= {"map": self._engine.stamp(), "total": len(call.cases), "succeeded": succeeded}
                maps.store_items(self._engine, step, [each.item for each in call.cases])
                yield from self._cases(step, call.cases)
            yield Put(at, present(step))

    def _result(self, call: shapes.Call) -> Any:
        if call.event:
            draft = self.draft(call.event, call.event.source)
            event = self.event(keys.stream(call.event.source), draft)
            return events.for_job(event, draft.body, names.of(self._engine, self._name))
        if call.answer:
            at = parse_time(call.answer.at) if call.answer.at else self._engine.now()
            return {"value": call.answer.value, "by": call.answer.by, "at": format_time(at)}
        return call.result

    def _cases(self, step: Step, cases: list[shapes.Case]) -> Iterator[Put]:
        yield Put(maps.key(step), {"first": step["map"], "total": len(cases), "ended": True})
        for number, case in enumerate(cases):
            at = joins.part_key(step, "case", step["map"], number)
            fields = case.model_dump(exclude={"item", "result"}, exclude_none=True)
            yield Put(at, fields | {"result": blobs.pack_json(self._engine, at, case.result)})
