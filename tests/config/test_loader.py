import json
import re
from pathlib import Path

import pytest

from runbell.config.problems import ConfigError
from runbell.config.schema import json_schema
from runbell.config.triggers import compile_trigger
from runbell.parsing.times import DAY, HOUR, MINUTE, parse_time

ROOT = Path(__file__).parents[2]
EVERY_KEY = (ROOT / "tests/data/every_key.yaml").read_text(encoding="utf-8")


@pytest.fixture
def acme(load):
    config = load(EVERY_KEY)
    assert config.warnings == []
    return config.workspaces[0]


def test_workspace(acme):
    assert json.loads(json.dumps(acme)) == acme
    assert (acme["name"], acme["min_interval"], acme["retention"]) == ("acme", MINUTE, 7 * DAY)
    assert acme["people"] == ["cfo@example.com", "dev@example.com", "ops@example.com", "shop@example.com"]
    assert acme["budget"] == {
        "run": None,
        "hourly": {"runs": 100, "tokens": None, "cost_microusd": None},
        "daily": {"runs": None, "tokens": 1_000_000, "cost_microusd": 25_000_000},
        "overflow": "skip",
    }
    assert acme["monitors"]["backup"] == {
        "name": "backup",
        "owner": "ops@example.com",
        "cron": "@daily",
        "timezone": "UTC",
        "every": None,
        "grace": 5 * MINUTE,
        "secret": "backup",
    }


def test_sources(acme):
    sources = acme["sources"]
    assert sources["shop"] == {
        "name": "shop",
        "renamed_from": None,
        "owner": "shop@example.com",
        "kind": "webhook",
        "provider": "hmac",
        "secrets": ["new", "old"],
        "hmac": {"header": "x-shop-signature", "prefix": "sha1=", "digest": "sha1", "encoding": "base64"},
        "exprs": {"id": 'headers."x-id"', "type": "data.topic", "entity": "data.order", "origin": "data.by"},
        "self": ["bot[bot]"],
        "dedupe_window": DAY,
        "body_window": DAY,
        "poll": None,
        "eventbridge": None,
        "s3": None,
        "email": None,
        "heartbeat": {
            "expect_every": 6 * HOUR,
            "active": {"days": [0, 1, 2, 3, 4], "hours": [540, 1050], "timezone": "Europe/London"},
        },
        "cross_check": {
            "handler": "jobs:items",
            "every": HOUR,
            "grace": 600_000,
            "match": "id",
            "repair": True,
        },
        "connections": ["shop-api", "new", "old"],
    }
    kinds = ["webhook", "queue", "internal", "poll", "eventbridge", "s3", "email"]
    assert [source["kind"] for source in sources.values()] == kinds
    assert (sources["inner"]["dedupe_window"], sources["inner"]["body_window"]) == (30 * DAY, 5 * MINUTE)
    assert sources["feed"]["poll"] == {"handler": "jobs:items", "every": 5 * MINUTE, "backlog": True}
    assert sources["ec2"]["eventbridge"]["detail"] == {"size": [{"numeric": [">", 1.5]}]}
    assert sources["drops"]["s3"] == {"bucket": "acme-drops", "prefix": "", "suffix": ".csv"}


def test_jobs(acme):
    review = acme["jobs"]["review"]
    assert len(bytes.fromhex(review.pop("version"))) == 6
    assert review == {
        "env": {"REGION": "eu", "PAGE_SIZE": "50"},
        "name": "review",
        "renamed_from": None,
        "waits_on": [],
        "owner": "dev@example.com",
        "handler": "jobs:review",
        "lambda": None,
        "agent": None,
        "command": None,
        "protocol": "json",
        "price": None,
        "runner": None,
        "secret_env": {},
        "spec": "Review it.\nDone when it is reviewed.\n",
        "spec_path": "spec.md",
        "role": "arn:aws:iam::123456789012:role/review",
        "concurrency": {"limit": 10, "key": "entity", "overflow": "queue"},
        "rate": [],
        "budget": None,
        "connections": ["github"],
        "endpoints": ["erp"],
        "examples": ".",
    }
    assert acme["jobs"]["triage"]["agent"] == {
        "model": "openai:ours",
        "tools": ["memory", "jobs:items"],
        "connection": "llm",
        "base_url": None,
        "max_tokens": 4096,
        "price": {"input_microusd_per_mtok": 150_000, "output_microusd_per_mtok": 2_000_000},
        "mcp": [],
        "approve": [],
        "output": None,
        "settings": {},
    }


def test_triggers(acme):
    orders, launch = acme["triggers"]["orders"], acme["triggers"]["launch"]
    assert orders["owner"] == "dev@example.com"
    assert orders["rate"] == [{"runs": 10, "per": MINUTE, "key": None, "overflow": "queue"}]
    assert orders["debounce"] == {"period": 30_000, "max_wait": 300_000, "key": None}
    assert orders["budget"]["run"] == {
        "tokens": None,
        "cost_microusd": 100_000,
        "actions": 3,
        "external_calls": None,
    }
    assert launch == {
        "report_to": [],
        "name": "launch",
        "renamed_from": None,
        "owner": "ops@example.com",
        "job": "report",
        "source": None,
        "cron": None,
        "every": None,
        "start": None,
        "data": None,
        "at": parse_time("2027-07-01T08:00:00Z"),
        "types": None,
        "when": None,
        "timezone": "Europe/London",
        "prompt": None,
        "late": 10 * MINUTE,
        "timeout": 5 * MINUTE,
        "retry": {"attempts": 3, "initial": 10_000, "max": 15 * MINUTE},
        "on_crash": "retry",
        "concurrency": {"limit": 10, "key": None, "overflow": "queue"},
        "rate": [],
        "cooldown": None,
        "debounce": None,
        "max_depth": 5,
        "max_runs_per_chain": 50,
        "budget": None,
        "expect_within": 3 * 5 * MINUTE + 10_000 + 20_000 + 5 * MINUTE,
        "approval": "required",
        "written": {"at": "2027-07-01 09:00:00", "timezone": "Europe/London", "job": "report"},
    }


def test_hmac_settings_may_sit_on_the_source(load):
    source = load("sources: {s: {provider: hmac, secret: s, prefix: v1=}}").workspaces[0]["sources"]["s"]
    assert source["hmac"] == {"header": "x-signature", "prefix": "v1=", "digest": "sha256", "encoding": "hex"}


@pytest.mark.parametrize(
    ("active", "days", "hours"),
    [
        ("{days: [Sat, sunday], hours: 9-17}", [5, 6], [540, 1020]),
        ("{days: fri-mon, hours: [22:00, 6:30]}", [0, 4, 5, 6], [1320, 390]),
        ("{days: 'mon, wed-thu', hours: [9, 24]}", [0, 2, 3], [540, 1440]),
        ("{}", [0, 1, 2, 3, 4, 5, 6], [0, 1440]),
    ],
)
def test_active_times(load, active, days, hours):
    config = load(f"sources: {{s: {{heartbeat: {{expect_every: 1h, active: {active}}}}}}}")
    heartbeat = config.workspaces[0]["sources"]["s"]["heartbeat"]
    assert heartbeat["active"] == {"days": days, "hours": hours, "timezone": "UTC"}


@pytest.mark.parametrize(
    ("written", "kept"),
    [("0.10", 100_000), ('"$0.10"', 100_000), ("0.000001", 1), ("8.2", 8_200_000), (".5", 500_000), ("0", 0)],
)
def test_money_is_exact(load, written, kept):
    budget = load(f"budget: {{daily: {{cost_usd: {written}}}}}").workspaces[0]["budget"]
    assert budget["daily"]["cost_microusd"] == kept


@pytest.mark.parametrize("file", ["jobs.py", "spec.md"])
def test_the_version_follows_code_and_spec_but_not_line_ends(load, tmp_path, file):
    def version():
        return load(EVERY_KEY).workspaces[0]["jobs"]["review"]["version"]

    before, text = version(), (tmp_path / file).read_text()
    (tmp_path / file).write_bytes(text.replace("\n", "\r\n").encode())
    assert version() == before
    (tmp_path / file).write_text(text + "# more\n")
    assert version() != before


def test_a_spec_with_no_end_warns(load, tmp_path):
    (tmp_path / "spec.md").write_text("Review it.")
    [warning] = load("jobs:\n  j:\n    handler: jobs:review\n    spec: spec.md").warnings
    assert warning.line == 4 and "Done when" in warning.message


def test_the_api_compiles_a_trigger_as_the_file_does(acme):
    for name, trigger in acme["triggers"].items():
        assert compile_trigger(name, trigger["written"], acme, worker_timeout=900_000) == trigger


@pytest.mark.parametrize(
    ("name", "fields", "cause"),
    [
        ("Bad Name", {"job": "review", "source": "inner"}, "^name: .*'bad-name'"),
        ("t", {"job": "review", "source": "inner", "handler": "os:system"}, "^handler: unknown key"),
        ("t", {"job": "os:system", "source": "inner"}, "there is no job"),
        ("t", {"job": "review", "source": "inner", "prompt": "\ud800"}, "surrogate"),
        ("t", {"job": "review", "source": "inner", "max_depth": float("inf")}, "not a whole number"),
        ("t", {"job": "review", "source": "inner", "timeout": "31s"}, "at most 30s"),
        ("t", {"job": "review", "source": "cases"}, "already has the trigger 'first'"),
        ("t", [], "expected a mapping"),
    ],
)
def test_the_api_is_held_to_the_same_rules(acme, name, fields, cause):
    acme["triggers"]["first"] = compile_trigger("first", {"job": "review", "source": "cases"}, acme)
    with pytest.raises(ConfigError, match=f"(?m){cause}"):
        compile_trigger(name, fields, acme, worker_timeout=MINUTE)


def test_the_committed_schema_is_current():
    committed = json.loads((ROOT / "docs/runbell.schema.json").read_text())
    assert committed == json_schema(), "run: python -m runbell.config.schema > docs/runbell.schema.json"


def test_every_key_is_described_and_in_the_reference():
    schema, reference = json_schema(), (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    for model in [schema, *schema["$defs"].values()]:
        for key, field in model.get("properties", {}).items():
            assert field["description"]
            assert re.search(f"[`.]{key}[`.]", reference), key
