"""Stands in for an event source mapping: takes a queue's messages to a handler."""

import json
import threading
import time
from collections.abc import Callable
from typing import Any

from runbell.core.store.telemetry import recoverable
from runbell.dev.invocations import Event, sqs_event
from runbell.dev.provision import queue_attribute

_RETRY_SECONDS = 1  # The queue's own visibility timeout is far too long to watch.


def forever(doing: str, step: Callable[[], object], every: float = 0) -> None:
    """Repeat `step` on a thread of its own, whatever it raises: at once, or `every` so many seconds."""

    def loop() -> None:
        while True:
            rest: float = _RETRY_SECONDS
            with recoverable(doing):
                step()
                rest = every and -time.time() % every
            time.sleep(rest)

    threading.Thread(target=loop, name=doing, daemon=True).start()


class Consumer:
    def __init__(self, sqs: Any, url: str, batch: int = 1, deletes: int = 1) -> None:
        """Messages that are done with stay out of sight until there are so many `deletes` to make at once."""
        self._sqs, self.url, self._batch, self._deletes = sqs, url, batch, deletes
        self._done: list[Event] = []
        self._lock = threading.Lock()

    def backlog(self) -> int:
        return int(queue_attribute(self._sqs, self.url, "ApproximateNumberOfMessages"))

    def has_messages(self) -> bool:
        """Those in hand count, and those that are delayed do not."""
        self._delete([], at_least=1)
        counts = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        found = self._sqs.get_queue_attributes(QueueUrl=self.url, AttributeNames=counts)["Attributes"]
        return any(int(found[name]) for name in counts)

    def hand_to(self, invoke: Callable[[Event], Any], wait: int = 5) -> None:
        """Give the next batch to `invoke`, if one comes within `wait` seconds.

        Nothing is fetched ahead, so no message waits behind a long job while another's turn has come.
        """
        messages = self._sqs.receive_message(
            QueueUrl=self.url, MaxNumberOfMessages=self._batch, WaitTimeSeconds=wait, AttributeNames=["All"]
        ).get("Messages")
        if not messages:
            self._delete([], at_least=1)
            return
        failed = {message["MessageId"] for message in messages}
        try:
            reply = invoke(sqs_event(messages)) or {}
            failed = {each["itemIdentifier"] for each in reply.get("batchItemFailures", ())}
        finally:
            self._settle(messages, failed)

    def _settle(self, messages: list[Event], failed: set[str]) -> None:
        entries = [{"Id": each["MessageId"], "ReceiptHandle": each["ReceiptHandle"]} for each in messages]
        self._delete([entry for entry in entries if entry["Id"] not in failed], self._deletes)
        if again := [e | {"VisibilityTimeout": _RETRY_SECONDS} for e in entries if e["Id"] in failed]:
            self._sqs.change_message_visibility_batch(QueueUrl=self.url, Entries=again)

    def _delete(self, more: list[Event], at_least: int) -> None:
        with self._lock:
            done = self._done + more
            self._done = [] if len(done) >= at_least else done
        if len(done) >= at_least:
            self._sqs.delete_message_batch(QueueUrl=self.url, Entries=done)


class AlertInbox(Consumer):
    """A queue that is subscribed to the stack's topic, so that alerts are seen as a subscriber sees them."""

    def __init__(self, clients: Callable[[str], Any], topic: str) -> None:
        super().__init__(clients("sqs"), clients("sqs").create_queue(QueueName="alerts")["QueueUrl"])
        arn, raw = queue_attribute(self._sqs, self.url, "QueueArn"), {"RawMessageDelivery": "true"}
        clients("sns").subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn, Attributes=raw)

    def read(self, on_alert: Callable[[Any], None], wait: int = 5) -> None:
        """A digest is given as the alerts that it holds."""

        def open_(event: Event) -> None:
            document = json.loads(event["Records"][0]["body"])
            for alert in document.get("alerts", [document]):
                on_alert(alert)

        self.hand_to(open_, wait)
