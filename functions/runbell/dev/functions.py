"""Runs the real handlers against the emulator, wired as template.yaml wires them."""

import logging
import os
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from runbell.aws.clients import Clients
from runbell.config.compiled import WorkspaceDefinition
from runbell.core.deploy import apply
from runbell.core.store import secrets, tokens
from runbell.core.store.engine import current, use
from runbell.core.store.errors import Conflict
from runbell.core.store.telemetry import log
from runbell.dev import warm
from runbell.dev.buckets import AwsSources
from runbell.dev.clock import Clock, Lull
from runbell.dev.emulator import Emulator
from runbell.dev.gateway import gateway
from runbell.dev.invocations import Context, Event
from runbell.dev.loopback import direct
from runbell.dev.provision import provision
from runbell.dev.queues import AlertInbox, Consumer, forever
from runbell.dev.skipping import Skipper
from runbell.dev.workers import Worker, preload, print_logs
from runbell.project.template import resources

_TICK_SECONDS, _HEARTBEAT_SECONDS = 1, 2  # On AWS each is a minute; both are safe at any pace.
_THREADS = 4
_EXPRESS = 2  # The first workers take the express queue.


class Functions:
    def __init__(self, emulator: Emulator, report: Callable[[str, Any], None]) -> None:
        preload()
        print_logs()
        self._report = report
        self._handlers = {
            name: import_module(f"runbell.handlers.{name}").handler
            for name in ("ingest", "admin", "tick", "heartbeat", "deliver")
        }
        self._ticked = time.monotonic()
        self._clients, self._clock, self._lull = Clients(), Clock(), Lull()
        emulator.wait()
        self._variables = provision(self._clients) | emulator.variables

    def start(
        self,
        listener: socket.socket,
        variables: dict[str, str],
        workspaces: list[WorkspaceDefinition],
        environ: dict[str, str],
        token: str,
        workers: int,
    ) -> None:
        self._variables |= variables
        os.environ.update(self._variables)
        use(self._clock.drive(replace(current(), clients=warm.clients, witness=_show)))
        self._workers = [
            Worker(environ | self._variables, self._clock, self._report_pids)
            for _ in range(workers + _EXPRESS)
        ]
        self._aws_sources = AwsSources(current(), self._invoke)
        self._apply(workspaces, environ)
        scopes = (*tokens.SCOPES, tokens.RUN)
        tokens.create(current(), workspaces[0]["name"], "dev", scopes, token, tokens.EVERY_POOL)
        inbox = AlertInbox(self._clients, self._variables["RUNBELL_TOPIC"])
        forever("reading alerts", partial(inbox.read, partial(self._report, "alert")))
        self._consume_queues()
        forever("running tick", self._tick, _TICK_SECONDS)
        forever("running heartbeat", partial(self._invoke, "heartbeat", {}), _HEARTBEAT_SECONDS)
        skipper = Skipper(current(), self._clock, self._lull, token, self._has_messages, self._invoke)
        forever("serving HTTP", gateway(listener, self._invoke, skipper, self._clock))
        self._report_pids()
        self._report("ready", self._variables)

    def reload(self, workspaces: list[WorkspaceDefinition], environ: dict[str, str]) -> None:
        try:
            self._apply(workspaces, environ)
        except Conflict as refusal:
            self._report("refused", str(refusal))
            return
        for worker in self._workers:
            worker.variables, worker.stale = environ | self._variables, True
        self._report("ready", self._variables)

    def _apply(self, workspaces: list[WorkspaceDefinition], environ: dict[str, str]) -> None:
        engine = current()
        for workspace in workspaces:
            for name in secrets.needed(workspace):
                variable = secrets.variable(name)
                if value := environ.get(variable):
                    secrets.write(engine, workspace["name"], name, value)
                else:
                    log("secret not set", logging.WARNING, secret=name, variable=variable)
        apply.definitions(engine, workspaces)
        engine.cache.clear()
        self._aws_sources.keep(workspaces)

    def _invoke(self, name: str, event: Event) -> Any:
        context = Context(name, resources("AWS::Serverless::Function")[name.title()]["Timeout"])
        with self._lull.running():
            return self._handlers[name](event, context)

    def _work(self, runs: Consumer, worker: Worker) -> None:
        def invoke(event: Event) -> Event:
            with self._lull.running():
                return worker.invoke(event)

        worker.renew()
        runs.hand_to(invoke, wait=1)

    def _has_messages(self) -> bool:
        return any(each.has_messages() for each in (*self._queues, self._aws_sources.queue) if each)

    def _tick(self) -> None:
        # A tick sends a timer for whatever is overdue, so at this pace it would bury a queue that is behind.
        if not self._timers.backlog() or time.monotonic() - self._ticked >= 60:
            self._ticked = time.monotonic()
            self._invoke("tick", {})

    def _consume_queues(self) -> None:
        sqs = direct(self._clients.make("sqs"))
        runs = Consumer(sqs, self._variables["RUNBELL_RUNS_QUEUE"], deletes=10)
        express = Consumer(sqs, self._variables["RUNBELL_EXPRESS_QUEUE"])
        for number, worker in enumerate(self._workers):
            forever("running a worker", partial(self._work, express if number < _EXPRESS else runs, worker))
        self._timers = Consumer(sqs, self._variables["RUNBELL_TIMERS_QUEUE"], batch=10)
        deliveries = Consumer(sqs, self._variables["RUNBELL_DELIVERIES_QUEUE"])
        self._queues = runs, express, self._timers, deliveries
        # A batch of timers is ten threads already, and more would starve the workers of the emulator's time.
        for name, queue, threads in (("tick", self._timers, 1), ("deliver", deliveries, _THREADS)):
            for _ in range(threads):
                forever(f"running {name}", partial(queue.hand_to, partial(self._invoke, name)))

    def _report_pids(self) -> None:
        self._report("workers", [worker.process.pid for worker in self._workers[_EXPRESS:]])


def _show(address: str, title: str, text: str) -> None:
    log("sent", to=address, title=title, text=text)
