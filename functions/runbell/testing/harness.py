"""The harness: the real handlers on moto, in this process."""

import json as json_
import os
import random
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from email.message import Message as Mail
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from urllib3 import HTTPHeaderDict

from runbell.aws.writes import Item
from runbell.config import loader
from runbell.config.problems import suggest
from runbell.core.deploy import apply
from runbell.core.operate import listing, views
from runbell.core.store import catalog, names, sources, tokens
from runbell.core.store import engine as engines
from runbell.core.store import secrets as secrets_
from runbell.core.store.errors import NotFound
from runbell.dev.invocations import Context, Event, http_event, sqs_event
from runbell.dev.provision import provision
from runbell.dev.queues import AlertInbox
from runbell.dev.stops import Stops, mark_heartbeat
from runbell.parsing.times import MINUTE, parse_time, to_duration
from runbell.testing import buckets, cloud, modules, network
from runbell.testing.runners import Runners

URL = "https://runbell.test"
_CONSUMERS = {"timers": "tick", "express": "worker", "runs": "worker", "deliveries": "deliver"}
_MAX_ROUNDS = 100


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    text: str

    def json(self) -> Any:
        return json_.loads(self.text)


@dataclass(frozen=True)
class Message:
    to: str
    title: str
    text: str


def _encoded(body: bytes | str) -> bytes:
    return body.encode() if isinstance(body, str) else body


class Harness:
    """Use it as a context manager. `secrets` are set, by name, in every workspace of the file."""

    def __init__(
        self,
        config_path: str | os.PathLike[str],
        now: str = "2027-01-01T00:00:00Z",
        secrets: Mapping[str, str] | None = None,
    ) -> None:
        self.now = parse_time(now)
        """The clock, in milliseconds since the epoch."""
        self._path, self._secrets = Path(config_path).resolve(), secrets or {}
        self._tokens: dict[str, str] = {}
        self._alerts: list[Item] = []
        self._messages: list[Message] = []
        self._stops = Stops()
        self._engine: engines.Engine | None = None
        self.receiver: network.Receiver = network.accept
        """Receives each delivery, in place of its endpoint."""
        self.resolver = network.resolve
        """Looks up an endpoint's host, in place of DNS."""
        self._network = network.InProcess(lambda *at: self.resolver(*at), lambda sent: self.receiver(sent))

    def __enter__(self) -> Self:
        # Jobs cannot see these, but the file may name one, as in `${AWS_ACCOUNT_ID}`.
        self._hidden = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        loaded = self._load()
        with ExitStack() as stack:
            clients = stack.enter_context(cloud.emulate(lambda: self.now))
            stack.enter_context(modules.importing_from(loaded.folder))
            settings = provision(clients) | {"RUNBELL_APP": str(loaded.folder), "RUNBELL_PUBLIC_URL": URL}
            settings["RUNBELL_WORKER_TIMEOUT"] = str(loaded.worker_seconds)
            self._engine = engines.Engine(
                settings, clients, lambda: self.now, random.Random(0), threads=1, owns_process=False
            )
            self._engine.network, self._engine.sleep = self._network, lambda duration: None
            self._engine.witness = lambda *sent: self._messages.append(Message(*sent))
            stack.callback(setattr, self, "_engine", None)
            stack.callback(engines.use, engines.use(self._engine))
            self._inbox = AlertInbox(clients, settings["RUNBELL_TOPIC"])
            self._apply(loaded)
            self.runners = Runners(self)
            self.runners.load(loaded)
            for workspace in self.workspaces:
                for name, value in self._secrets.items():
                    self.set_secret(name, value, workspace)
            mark_heartbeat(self.engine, self.now)
            self._stack = stack.pop_all()
        return self

    def _load(self) -> loader.Config:
        return loader.load(self._path)

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def engine(self) -> engines.Engine:
        if self._engine is None:
            raise RuntimeError("use the harness inside its block: with Harness(...) as h")
        return self._engine

    def deploy(self) -> None:
        """Apply the file again, as `sam deploy` would."""
        self._apply(loaded := loader.load(self._path, environ=os.environ | self._hidden))
        self.runners.load(loaded)

    def set_secret(self, name: str, value: str, workspace: str | None = None) -> None:
        secrets_.write(self.engine, workspace or self.workspaces[0], name, value)

    def request(
        self, method: str, path: str, body: bytes | str = b"", headers: Mapping[str, str] | None = None
    ) -> Response:
        sent = {"host": URL.removeprefix("https://")} | {k.lower(): v for k, v in (headers or {}).items()}
        routed = http_event(method.upper(), path, sent, _encoded(body))
        if routed is None:
            return Response(404, {}, '{"message":"Not Found"}')
        reply = self.invoke(*routed)
        return Response(
            reply["statusCode"], HTTPHeaderDict(reply.get("headers") or {}), reply.get("body") or ""
        )

    def post(self, path: str, body: bytes | str = b"", headers: Mapping[str, str] | None = None) -> Response:
        return self.request("POST", path, body, headers)

    def api(self, method: str, path: str, json: Any = None, workspace: str | None = None) -> Response:
        """Call `/v1` with a token that has every scope."""
        workspace = workspace or self.workspaces[0]
        if workspace not in self._tokens:
            self._tokens[workspace] = tokens.create(self.engine, workspace, "harness", tokens.SCOPES)
        headers = {"authorization": f"Bearer {self._tokens[workspace]}", "content-type": "application/json"}
        return self.request(method, path, "" if json is None else json_.dumps(json), headers)

    def send(
        self, source: str, type: str, data: Any = None, id: str | None = None, entity: str | None = None
    ) -> Response:
        """Raises `ValueError` if there is no such source."""
        named = {name: value for name, value in (("id", id), ("entity", entity)) if value is not None}
        reply = self.api("POST", "/v1/events", {"source": source, "type": type, "data": data, **named})
        if reply.status in (404, 422):
            self._source(source, None)
        return reply

    def drop(self, source: str, key: str, body: bytes | str, workspace: str | None = None) -> list[Item]:
        """Put a file in an `s3` source's bucket. It makes no event if its key is not one that is watched."""
        return self._store(self._source(source, workspace, "s3"), key, _encoded(body))

    def mail(
        self,
        source: str,
        raw: bytes | str | Mail,
        workspace: str | None = None,
        *,
        dmarc: str = "pass",
        virus: str = "pass",
    ) -> list[Item]:
        """Store a mail as SES would, with these verdicts. It makes no event if the source refuses it."""
        found = self._source(source, workspace, "email")
        key = (found.definition["email"]["prefix"] or "") + self.engine.stamp()
        whole = raw.as_bytes() if isinstance(raw, Mail) else _encoded(raw)
        return self._store(found, key, buckets.as_received(whole, dmarc, virus))

    def _store(self, source: sources.Source, key: str, body: bytes) -> list[Item]:
        bucket = (source.definition["s3"] or source.definition["email"])["bucket"]
        event = buckets.put(self.engine, bucket, key, body)
        ruled = {"workspace": source.workspace, "source": source.name, "event": event}
        return list(self.invoke("ingest", ruled)["events"])

    def _source(self, name: str, workspace: str | None, kind: str | None = None) -> sources.Source:
        workspace = workspace or self.workspaces[0]
        if workspace not in self.workspaces:
            raise ValueError(f"there is no workspace {workspace!r}: {suggest(workspace, self.workspaces)}")
        try:
            source = sources.named(self.engine, workspace, name, sure=True)
        except NotFound:
            called, every = (
                names.of(self.engine, workspace),
                catalog.workspace(self.engine, workspace)["sources"],
            )
            fix = suggest(name, [called.shown("source", each) for each in every], "declare it under sources")
            raise ValueError(f"there is no source {name!r} in the workspace {workspace}: {fix}") from None
        if kind not in (None, source.definition["kind"]):
            raise ValueError(f"{name!r} is not an `{kind}` source: its kind is {source.definition['kind']}")
        return source

    def invoke(self, function: str, event: Event | None = None) -> Any:
        """Call one handler, such as `tick`, with a Lambda event."""
        context = Context(function, self.engine.worker_timeout / 1000)
        return import_module(f"runbell.handlers.{function}").handler(event or {}, context)

    def drain(self) -> None:
        """Do all the work that is due now, one job at a time."""
        self._stops = Stops()
        self._drain()

    def advance(self, duration: str, outage: bool = False) -> None:
        """Move the clock, doing the work at each time when there is some. In an outage, nothing runs."""
        end = self.now + to_duration(duration)
        if outage:
            self.now = end
            return
        self.drain()
        while self.now < end:
            before = cloud.due_items(self.engine.table.name)
            delayed = cloud.delayed_until(self.engine.queue("runs").url)
            delayed += cloud.delayed_until(self.engine.queue("timers").url, holding="pooled")
            stop = min(max(min([*self._stops.among(before), *delayed], default=end), self.now + 1), end)
            if stop - self.now > MINUTE:
                mark_heartbeat(self.engine, stop - MINUTE)
            self.now = stop
            self._drain()
            self._stops.note(before, self.now, cloud.due_items(self.engine.table.name))

    def runs(self, trigger: str | None = None, workspace: str | None = None) -> list[Item]:
        """As the API lists them, but oldest first."""
        found: list[Item] = []
        cursor = None
        workspace = workspace or self.workspaces[0]
        filters = listing.Filters(
            trigger and (names.of(self.engine, workspace).find("trigger", trigger) or "")
        )
        while True:
            page, cursor = listing.runs(self.engine, workspace, filters, 500, cursor)
            found += [views.Run.of(self.engine, run).model_dump() for run in page]
            if cursor is None:
                return found[::-1]

    def steps(self, run_id: str, workspace: str | None = None) -> list[Item]:
        """A run's durable calls, oldest first."""
        return self._all(f"/v1/runs/{run_id}/steps?limit=100", workspace)

    def questions(self, status: str | None = "open", workspace: str | None = None) -> list[Item]:
        """Oldest first. With None, those of every status."""
        return self._all("/v1/questions?limit=100" + (f"&status={status}" if status else ""), workspace)[::-1]

    def answer(self, question_id: str, value: Any, workspace: str | None = None) -> Item:
        return self._sure("POST", f"/v1/questions/{question_id}/answer", {"value": value}, workspace)

    def wake(self, run_id: str, workspace: str | None = None) -> Item:
        return self._sure("POST", f"/v1/runs/{run_id}/wake", None, workspace)

    def _sure(self, method: str, path: str, json: Any, workspace: str | None) -> Item:
        reply = self.api(method, path, json, workspace)
        if reply.status >= 400:
            raise ValueError(reply.text)
        return dict(reply.json())

    def _all(self, path: str, workspace: str | None) -> list[Item]:
        pages = [self._sure("GET", path, None, workspace)]
        while cursor := pages[-1]["next"]:
            pages.append(self._sure("GET", f"{path}&cursor={cursor}", None, workspace))
        return [each for page in pages for each in page["items"]]

    def alerts(self) -> list[Item]:
        """The JSON messages published to on-call's topic, oldest first. A digest is given as its alerts."""
        while cloud.has_messages(self._inbox.url):
            self._inbox.read(self._alerts.append, wait=0)
        return list(self._alerts)

    def messages(self, to: str | None = None) -> list[Message]:
        """The alerts, reports and digests that email and Slack addresses were sent, oldest first."""
        return [each for each in self._messages if to in (None, each.to)]

    def deliveries(self) -> list[network.Delivery]:
        """Each try at a delivery or a Slack message, oldest first. None leaves the process."""
        return list(self._network.sent)

    def deliver(self, queue: str) -> bool:
        """Hand the visible messages of a queue, such as `runs`, to their handler. False if there are none."""
        url, sqs = self.engine.queue(queue).url, self.engine.clients("sqs")
        if not cloud.has_messages(url):
            return False
        messages = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages", ())
        for message in messages:
            if not self.invoke(_CONSUMERS[queue], sqs_event([message]))["batchItemFailures"]:
                sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
        return bool(messages)

    def _apply(self, loaded: loader.Config) -> None:
        apply.definitions(self.engine, loaded.workspaces)
        self.workspaces: list[str] = [workspace["name"] for workspace in loaded.workspaces]

    def _drain(self) -> None:
        for _ in range(_MAX_ROUNDS):
            self.invoke("tick")
            while any([self.deliver(queue) for queue in _CONSUMERS]) or self.runners.work():  # noqa: C419
                pass
            self.invoke("heartbeat")
            self.alerts()  # Read them now, before the clock moves past the queue's retention.
            if all(at > self.now for at, _ in cloud.due_items(self.engine.table.name).values()):
                return
        raise RuntimeError("there is always more to do at this instant: see the `runbell` log for the cause")
