"""Gives the sources that AWS feeds their buckets and their rules on the emulator, as an account has them."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from runbell.config.compiled import WorkspaceDefinition
from runbell.core.deploy import eventbridge_rules
from runbell.core.store.engine import Engine
from runbell.core.store.telemetry import recoverable
from runbell.dev.invocations import Event
from runbell.dev.provision import queue_attribute
from runbell.dev.queues import Consumer, forever


def places(workspaces: list[WorkspaceDefinition]) -> Iterator[tuple[str, Any]]:
    """Each source that reads a bucket, by name, with where in it."""
    for workspace in workspaces:
        for name, source in workspace["sources"].items():
            if place := source["s3"] or source["email"]:
                yield name, place


class AwsSources:
    """The rules are the real ones, but lead to a queue, from which ingest is handed each event."""

    def __init__(self, engine: Engine, invoke: Callable[[str, Event], Any]) -> None:
        self._engine, self._invoke = engine, invoke
        self.queue: Consumer | None = None
        """Made with the first such source, as most apps have none and need not wait for it."""

    def keep(self, workspaces: list[WorkspaceDefinition]) -> None:
        kinds = {source["kind"] for each in workspaces for source in each["sources"].values()}
        if self.queue is None and kinds.isdisjoint(eventbridge_rules.KINDS):
            return
        s3, sqs = self._engine.clients("s3"), self._engine.clients("sqs")
        for bucket in {place["bucket"] for _, place in places(workspaces)}:
            s3.create_bucket(Bucket=bucket)
            s3.put_bucket_notification_configuration(
                Bucket=bucket, NotificationConfiguration={"EventBridgeConfiguration": {}}
            )
        if self.queue is None:
            self.queue = Consumer(sqs, sqs.create_queue(QueueName="rules")["QueueUrl"])
            forever("taking events from rules", partial(self.queue.hand_to, self._ingest))
        target = queue_attribute(sqs, self.queue.url, "QueueArn")
        eventbridge_rules.keep(self._engine, workspaces, "runbell-", target)

    def _ingest(self, event: Event) -> None:
        with recoverable("taking in an event from AWS"):  # It would fail each second for ever.
            self._invoke("ingest", json.loads(event["Records"][0]["body"]))
