"""`runbell demo`: the main job, on a local stack. A line is printed only once what it says has been seen."""

import hmac
import json
import os
import secrets
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import httpx2

from runbell.dev.stack import DevError, Entry, Stack
from runbell.parsing.times import SECOND, format_time, parse_time

T = TypeVar("T")
CONFIG = Path(__file__).with_name("demo_app") / "runbell.yaml"
PATIENCE = 40
"""Seconds, for all the steps together."""
_PULL_REQUEST = b'{"action":"opened","number":42}'


class Unseen(Exception):
    """What was found in place of what a step looks for."""


def demo(json_output: bool = False) -> int:
    """Returns the exit code. With `json_output`, each step is one line of JSON."""
    secret = secrets.token_hex(16)
    environ = {name: value for name, value in os.environ.items() if not name.startswith("RUNBELL_")}
    if not json_output:
        print(
            "Starting Runbell's real handlers on a local emulator. Nothing leaves this machine.", flush=True
        )
    missed = []
    try:
        with (
            Stack(CONFIG, workers=2, environ=environ | {"RUNBELL_SECRET_GITHUB": secret}) as stack,
            httpx2.Client(base_url=stack.url, timeout=15, trust_env=False) as http,
        ):
            for step, seen, detail in _Tour(stack, http, secret).steps():
                line = f"{'ok' if seen else 'NOT SEEN':8} {step:12} {detail}"
                fields = {"step": step, "seen": seen, "detail": detail}
                print(json.dumps(fields) if json_output else line, flush=True)
                missed += [] if seen else [step]
    except DevError as error:
        print(f"The demo could not run. {error}", file=sys.stderr)
        return 1
    if missed:
        print(f"The demo did not see: {', '.join(missed)}.", file=sys.stderr)
    elif not json_output:
        print("All seen. For an app of your own: runbell init DIR")
    return 1 if missed else 0


class _Tour:
    def __init__(self, stack: Stack, http: httpx2.Client, secret: str) -> None:
        self._stack, self._http, self._secret = stack, http, secret
        self._deadline = time.monotonic() + PATIENCE

    def steps(self) -> Iterator[tuple[str, bool, str]]:
        for name in ("webhook", "duplicate", "forgery", "schedule", "crash", "dead-letter", "silence"):
            try:
                yield name, True, getattr(self, name.replace("-", "_"))()
            except (Unseen, ProcessLookupError, httpx2.HTTPError) as error:
                yield name, False, self._stack.failure or str(error)

    def webhook(self) -> str:
        status = self._hook("delivery-1", self._secret, 200)["events"][0]["status"]
        run = self._run("review-prs", "succeeded")
        return f"A signed GitHub webhook was {status}, and its run succeeded: {run['result']}."

    def duplicate(self) -> str:
        status = self._hook("delivery-1", self._secret, 200)["events"][0]["status"]
        if status != "duplicate":
            raise Unseen(f"The same delivery again was {status}.")
        return f"The same delivery again was answered as a {status}. {self._still_one_run()}"

    def forgery(self) -> str:
        self._hook("delivery-2", "a guess", 401)
        return f"One signed with the wrong key was refused with 401. {self._still_one_run()}"

    def schedule(self) -> str:
        at = format_time((int(time.time()) + 2) * SECOND)
        self._api("POST", "/v1/triggers", {"name": "note", "job": "note", "at": at})
        run = self._run("note", "succeeded")
        late = (parse_time(run["started_at"]) - parse_time(run["scheduled_for"])) / SECOND
        return f"A run scheduled for {run['scheduled_for']} started {late:.2f} s later, and succeeded."

    def crash(self) -> str:
        self._api("POST", "/v1/events", {"source": "months", "type": "month.ended"})
        place = f"/v1/runs/{self._until(lambda: self._runs('close-books'), 'No run was made.')[0]['id']}"

        def halfway() -> list[Entry]:
            steps = self._api("GET", f"{place}/steps")["items"]
            return steps if len(steps) == 2 else []

        kept = self._until(halfway, "The run of close-books did not stop after two steps.")
        os.kill(kept[-1]["result"]["pid"], signal.SIGKILL)
        self._run("close-books", "succeeded")
        history = self._api("GET", place)["history"]
        outcomes, names = [each["outcome"] for each in history], [each["name"] for each in kept]
        called = [line for each in history for line in (each["log"] or "").splitlines()]
        if outcomes != ["crash", "succeeded"] or any(called.count(name) != 1 for name in names):
            raise Unseen(f"Its attempts ended as {outcomes}, and called {called}.")
        killed = "A job's process was killed with SIGKILL after two of its three steps"
        return f"{killed}. Its run went on and succeeded, without repeating {' or '.join(names)}."

    def dead_letter(self) -> str:
        self._api("POST", "/v1/events", {"source": "orders", "type": "order.paid", "data": {"order": 7}})
        run = self._run("ship-orders", "dead")
        self._until(lambda: run["id"] in self._dead_letters(), "The dead-letter queue did not get the run.")
        failed = f"A job failed {run['attempts']} times ({run['error']})"
        return f"{failed}, and its run was read back from the dead-letter queue."

    def silence(self) -> str:
        def alarms() -> list[Entry]:
            return [
                a for a in self._stack.alerts() if (a["kind"], a["NewStateValue"]) == ("silence", "ALARM")
            ]

        alert = self._until(alarms, "No missing-heartbeat alert came from SNS.")[0]
        return f"A missing heartbeat was read back from SNS, for {alert['owner']}: {alert['NewStateReason']}"

    def _hook(self, delivery: str, key: str, status: int) -> Any:
        headers = {
            "Content-Type": "application/json",
            "X-GitHub-Event": "pull_request",
            "X-GitHub-Delivery": delivery,
            "X-Hub-Signature-256": "sha256=" + hmac.new(key.encode(), _PULL_REQUEST, "sha256").hexdigest(),
        }
        return _expect(
            self._http.post("/hooks/default/github", headers=headers, content=_PULL_REQUEST), status
        )

    def _api(self, method: str, path: str, body: Any = None) -> Any:
        headers = {"Authorization": f"Bearer {self._stack.token}"}
        return _expect(self._http.request(method, path, headers=headers, json=body), 200, 201)

    def _runs(self, trigger: str) -> list[Entry]:
        return list(self._api("GET", f"/v1/runs?trigger={trigger}")["items"])

    def _run(self, trigger: str, status: str) -> Entry:
        ended = self._until(
            lambda: [run for run in self._runs(trigger) if run["ended_at"]], f"No run of {trigger} ended."
        )[0]
        if ended["status"] != status:
            raise Unseen(f"The run of {trigger} is {ended['status']}, not {status}: {ended['error']}")
        return ended

    def _still_one_run(self) -> str:
        if (count := len(self._runs("review-prs"))) != 1:
            raise Unseen(f"There are {count} runs, where there should be one.")
        return "There is still one run."

    def _dead_letters(self) -> list[str]:
        """In plain HTTP, as an SDK in this process would read the user's own AWS settings."""
        variables = self._stack.variables
        headers = {"X-Amz-Target": "AmazonSQS.ReceiveMessage", "Content-Type": "application/x-amz-json-1.0"}
        asked = {"QueueUrl": variables["RUNBELL_DEAD_QUEUE"], "MaxNumberOfMessages": 10}
        reply = _expect(self._http.post(variables["AWS_ENDPOINT_URL"], headers=headers, json=asked), 200)
        return [json.loads(message["Body"])["run"] for message in reply.get("Messages", ())]

    def _until(self, look: Callable[[], T], otherwise: str) -> T:
        while not (found := look()):
            if self._stack.failure or time.monotonic() > self._deadline:
                raise Unseen(otherwise)
            time.sleep(0.1)
        return found


def _expect(reply: httpx2.Response, *statuses: int) -> Any:
    if reply.status_code not in statuses:
        raise Unseen(f"The answer was {reply.status_code}, not {statuses[0]}: {reply.content[:200]!r}")
    return reply.json()
