"""A harness in which workers can die, and all that the steps and the job code share."""

import random
from contextlib import suppress
from contextvars import Context
from importlib import import_module

from botocore.exceptions import ClientError

from runbell.testing import Harness
from tests.apps.drawing import App
from tests.apps.model import Model
from tests.core.sending.support import HOOK, publishes
from tests.faults.injection import READS, Crash, crashed_reply, intercept

SECRETS = {"hook": "the-hook's-secret", "crm": "the-crm's-secret"}


class Mortal(Harness):
    """One invocation may begin inside another, as a second worker does, and each dies alone."""

    def __enter__(self):
        super().__enter__()
        self.fuses = {}
        """For a function: after how many more writes it dies, and whether the last of them is made."""
        self.crashed = []
        self.after_deploy_writes = None
        self._invocations = []
        intercept(self.engine, self._around)
        return self

    def invoke(self, function, event=None):
        is_runners = (event or {}).get("rawPath", "").startswith("/v1/runners/")
        self._invocations.append({"function": "runner" if is_runners else function, "dead": False})
        try:
            return super().invoke(function, event)
        except Crash:
            return crashed_reply(function, event)
        finally:
            self._invocations.pop()

    def deploy(self):
        self._invocations.append({"function": "apply", "dead": False})
        try:
            super().deploy()
        finally:
            self._invocations.pop()

    def aside(self, work):
        """Do something that is no part of the invocation in hand."""
        self._invocations.append({"function": None, "dead": False})
        try:
            return Context().run(work)
        finally:
            self._invocations.pop()

    def _around(self, call, operation, params):
        if not self._invocations:
            return call(operation, params)
        me = self._invocations[-1]
        if me["dead"]:
            raise Crash
        if operation.startswith(READS) or "'#stack'" in repr(params.get("Key")):
            return call(operation, params)
        left, made = self.fuses.pop(me["function"], (None, None))
        if left == 0:
            if made:
                with suppress(ClientError):
                    call(operation, params)
            me["dead"] = True
            self.crashed.append(me["function"])
            raise Crash
        if left:
            self.fuses[me["function"]] = left - 1, made
        reply = call(operation, params)
        if me["function"] == "apply" and self.after_deploy_writes:
            self.after_deploy_writes()
        return reply


class World:
    def __init__(self, h: Mortal, path, app: App, chance, log):
        self.h, self.path, self.chance, self.log = h, path, chance, log
        self.model = Model(app, h.now)
        self.trouble = chance.choice([0.1, 0.25, 0.4])
        """How often the job code, an action or an endpoint goes wrong."""
        self.meanwhile = []
        """What is to happen in the middle of the next attempts. Each is given the attempt."""
        self.rivals = []
        """The same, for attempts that have read what other runs write."""
        self.in_hand = []
        self.surprises = []
        """What was raised in job code that should not have been. The engine would take it for the job's."""
        self.outages = 0
        h.receiver = self._answer
        self.published = publishes(h)
        self._slack = random.Random(app.text())

    @property
    def app(self) -> App:
        return self.model.app

    def begin(self, work):
        import_module("jobs").WORK = lambda run: work(self, run)
        self.post("/v1/endpoints", {"name": "bank", "url": "https://hooks.bank.example/pay"}, expect=[201])
        self.h.set_secret("hook", SECRETS["hook"])
        self.h.set_secret("news", HOOK)
        if self.chance.random() < 0.5:
            self.h.set_secret("crm", SECRETS["crm"])
        for trigger in self.app.triggers.values():
            if trigger.by_api:
                self.post("/v1/triggers", {"name": trigger.name} | self.app.written(trigger), expect=[201])

    def say(self, text):
        seconds = (self.h.now - self.model.began) / 1000
        self.log.append(f"{seconds:12.3f}s  {'    ' * len(self.in_hand)}{text}")

    def post(self, path, body=None, expect=(200,)):
        reply = self.h.api("POST", path, body)
        self.say(f"POST {path} {body or ''} -> {reply.status}")
        assert reply.status in expect, f"POST {path} should answer one of {list(expect)}: {reply.text}"
        return reply

    def get(self, path):
        reply = self.h.api("GET", path)
        assert reply.status == 200, f"GET {path}: {reply.text}"
        return reply.json()

    def listed(self, what, query=""):
        """Every page, oldest first."""
        found, cursor = [], ""
        while True:
            page = self.get(f"/v1/{what}?limit=100{query}{cursor}")
            found += page["items"]
            if not page["next"]:
                return found[::-1]
            cursor = f"&cursor={page['next']}"

    def goes_wrong(self):
        return self.chance.random() < self.trouble

    def _answer(self, delivery):
        if delivery.url == HOOK:
            return self._slack.choice([429, 500, 404]) if self._slack.random() < self.trouble else 200
        status = self.chance.choice([503, 400]) if self.goes_wrong() else 200
        self.model.answers.append((delivery.headers["webhook-id"], delivery.json(), status))
        return status
