"""botocore clients, each made on first use: a handler pays only for the services that it calls."""

import threading
from typing import Any

from botocore import handlers
from botocore.config import Config
from botocore.hooks import HierarchicalEmitter
from botocore.session import Session

_DEFAULTS = Config(
    retries={"mode": "standard", "total_max_attempts": 4},
    connect_timeout=2,
    read_timeout=8,
    max_pool_connections=32,
    tcp_keepalive=True,
    parameter_validation=False,
    user_agent="runbell",  # Spelling out botocore's own is a tenth of a call's CPU.
)
PATIENCE = 5
"""Seconds past an attempt's timeout for which its slow calls wait, so that its own timeout comes first."""
ON_COLD_START = ("dynamodb", "sqs", "ssm")
"""The services that a first webhook calls."""


class Clients:
    def __init__(self, **options: str) -> None:
        # Nearly all of botocore's handlers are for other services, and each is slow to register and to copy.
        events = HierarchicalEmitter()
        self.session = Session(event_hooks=events, include_builtin_handlers=False)
        # A handler may be registered under a service's old name. No event need be searched for one.
        self._events = self.session.get_component("event_emitter")
        self.session.register_component("event_emitter", events)
        self._register(for_cold_start=True)
        self._has_every_handler = False
        self._options = options
        self._made: dict[Any, Any] = {}
        self._lock = threading.Lock()

    def __call__(self, service: str) -> Any:
        if service not in self._made:
            self._made.setdefault(service, self.make(service))
        return self._made[service]

    def make(self, service: str, at: dict[str, str] | None = None, **config: Any) -> Any:
        """A client of the caller's own. `at` may hold another `region_name` or `endpoint_url`."""
        with self._lock:  # Clients are safe to share between threads, but a session is not.
            if service not in ON_COLD_START and not self._has_every_handler:
                self._register(for_cold_start=False)
                self._has_every_handler = True
            merged = _DEFAULTS.merge(Config(**config)) if config else _DEFAULTS
            return self.session.create_client(service, config=merged, **self._options | (at or {}))

    def single_shot(self, service: str, at: dict[str, str], timeout: float, **config: Any) -> Any:
        """For a job's call, which is slow and must not be repeated behind the engine's back."""
        if (key := (service, timeout, *at.items(), *config.items())) not in self._made:
            once = {"mode": "standard", "total_max_attempts": 1}
            self._made[key] = self.make(service, at, retries=once, read_timeout=timeout + PATIENCE, **config)
        return self._made[key]

    def _register(self, for_cold_start: bool) -> None:
        events = self._events
        places = {
            handlers.REGISTER_FIRST: events.register_first,
            handlers.REGISTER_LAST: events.register_last,
        }
        for event, handler, *place in handlers.BUILTIN_HANDLERS:
            service = next((part for part in event.split(".")[1:] if part != "*"), None)
            if (service is None or service in ON_COLD_START) == for_cold_start:
                (places[place[0]] if place else events.register)(event, handler)


def error_code(error: Exception) -> str:
    return str(getattr(error, "response", {}).get("Error", {}).get("Code", ""))
