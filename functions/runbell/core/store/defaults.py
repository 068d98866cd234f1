"""Today's defaults, for the keys that a definition lacks because it was stored before they existed.

Ingest cannot load the models, so they are repeated here as compiled, and a test holds the two equal.
"""

from typing import Any


def _none(names: str, **others: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split()) | others


_WINDOW = _none("tokens cost_microusd runs")
_PLACE = {"prefix": ""}

SECTIONS: dict[str, dict[str, Any]] = {
    "workspace": _none("owner budget", people=[], env={}, min_interval=300_000, retention=2_592_000_000),
    "trigger": _none("owner source cron at types when prompt cooldown debounce budget renamed_from")
    | _none("every start data")
    | {"timezone": "UTC", "late": 600_000, "timeout": 300_000, "retry": {}, "on_crash": "retry", "rate": []}
    | {"concurrency": {}, "max_depth": 5, "max_runs_per_chain": 50, "approval": "required", "report_to": []},
    "route": _none("types when called pool", ordering={}),
    "job": _none(
        "owner handler lambda agent spec spec_path role concurrency budget examples renamed_from"
        " command price runner",
        protocol="json",
        rate=[],
        connections=[],
        endpoints=[],
        waits_on=[],
        env={},
        secret_env={},
    ),
    "source": _none("owner provider hmac poll eventbridge s3 email heartbeat cross_check renamed_from")
    | {"secrets": [], "connections": [], "self": [], "exprs": {}}
    | {"dedupe_window": 2_592_000_000, "body_window": 300_000},
    "monitor": _none("owner cron every", timezone="UTC", grace=300_000),
    # The rest are within those, under these keys.
    "retry": {"attempts": 3, "initial": 10_000, "max": 900_000},
    "concurrency": _none("key", limit=10, overflow="queue"),
    "rate": _none("key", overflow="queue"),
    "cooldown": _none("key"),
    "debounce": _none("key"),
    "budget": _none("run hourly daily", overflow="queue"),
    "run": _none("tokens cost_microusd actions external_calls"),
    "hourly": _WINDOW,
    "daily": _WINDOW,
    "agent": _none("connection base_url price output", tools=[], max_tokens=4096)
    | {"mcp": [], "approve": [], "settings": {}},
    "mcp": _none("connection"),
    "exprs": _none("id type entity origin"),
    "hmac": {"header": "x-signature", "prefix": "", "digest": "sha256", "encoding": "hex"},
    "poll": {"backlog": False},
    "cross_check": {"grace": 600_000, "match": "id", "repair": True},
    "s3": _PLACE | {"suffix": ""},
    "email": _PLACE | {"allow_from": []},
    "heartbeat": _none("active"),
    "active": {"days": [0, 1, 2, 3, 4, 5, 6], "hours": [0, 1440], "timezone": "UTC"},
}


def fill(section: str, stored: Any) -> Any:
    if section in SECTIONS and isinstance(stored, list):
        return [fill(section, each) for each in stored]
    if section in SECTIONS and isinstance(stored, dict):
        return {name: fill(name, value) for name, value in (SECTIONS[section] | stored).items()}
    return stored
