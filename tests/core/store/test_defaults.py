import json

from runbell.aws.writes import Update
from runbell.config import loader
from runbell.core.store import catalog, defaults, keys
from tests import support
from tests.faults import promises

# Each section once, with only the keys that it cannot do without.
LEAST = """
sources:
  bare: {}
  watched: {heartbeat: {expect_every: 1h}}
  signed: {provider: hmac, secret: k, heartbeat: {expect_every: 1h, active: {}}}
  polled: {poll: {handler: "jobs:job", every: 1h}, cross_check: {handler: "jobs:job", every: 1h}}
  drop: {s3: {bucket: a-bucket}}
  inbox: {email: {bucket: a-bucket}}
jobs:
  plain: {handler: "jobs:job"}
  asks: {agent: {model: "bedrock:amazon.nova-lite-v1:0"}}
  calls: {agent: {model: "bedrock:amazon.nova-lite-v1:0", mcp: {url: "https://example.com", tools: a}}}
triggers:
  bare: {source: bare, job: plain}
  limited:
    source: bare
    job: plain
    rate: {runs: 1, per: 1m}
    cooldown: {period: 1m}
    debounce: {period: 1m}
    budget: {run: {}, hourly: {}, daily: {}}
  timed: {cron: "@daily", job: plain, budget: {}}
monitors:
  each: {every: 1d, secret: k}
  daily: {cron: "@daily", secret: k}
"""
# Format 1 always stored these, or required them. A key that is added later needs a default instead.
ALWAYS = {
    *("name", "job", "kind", "version", "written", "expect_within", "secret", "model", "handler", "every"),
    *("url", "tools"),
    *(
        "bucket",
        "period",
        "max_wait",
        "runs",
        "per",
        "expect_every",
        "sources",
        "jobs",
        "triggers",
        "monitors",
    ),
}


def sections(name, value):
    if isinstance(value, list):
        for each in value:
            yield from sections(name, each)
    elif isinstance(value, dict) and name not in ("written", "env", "secret_env", "settings"):
        yield name, value
        for key, each in value.items():
            if name == "workspace" and key in ("sources", "jobs", "triggers", "monitors"):
                yield from sections(key[:-1], list(each.values()))
            else:
                yield from sections(key, each)


def test_the_defaults_are_the_compilers_and_none_is_missing(tmp_path):
    (tmp_path / "jobs.py").write_text("def job(run): ...")
    (tmp_path / "runbell.yaml").write_text(LEAST)
    found = list(sections("workspace", loader.load(tmp_path / "runbell.yaml").workspaces[0]))
    assert {name for name, _ in found} == defaults.SECTIONS.keys() - {"route"}
    for name, section in found:
        filled = defaults.fill(name, {})
        assert section.keys() - filled.keys() <= ALWAYS, name
        for key, value in filled.items():
            assert value in [other[key] for each, other in found if each == name], (name, key)


def test_a_trigger_and_a_snapshot_that_were_stored_without_a_key_still_work(app):
    h = app(support.config().partition("triggers:")[0], "def job(run):\n    raise ValueError")
    h.api("POST", "/v1/triggers", {"name": "t", "source": "s", "job": "j"})
    trigger = catalog.get(h.engine, "default", "trigger", "t")
    old = json.loads(trigger["definition"])
    del old["on_crash"], old["rate"], old["retry"]["attempts"], old["concurrency"]["key"]
    older = {"definition": catalog.dump(old), "version": catalog.version_of(old)}
    h.engine.table.write(
        catalog.archiving(h.engine, "default", old), Update(catalog.key("default", "trigger", "t"), older)
    )
    for item in promises.stored(h, "source"):
        lacking = {k: v for k, v in json.loads(item["definition"]).items() if k not in ("when", "self")}
        h.engine.table.write(Update(keys.Key(item["pk"], item["sk"]), {"definition": catalog.dump(lacking)}))
    h.engine.cache.clear()
    support.send(h, 1)
    h.advance("5m")
    run = support.full(h)
    assert (run["status"], run["attempts"], run["snapshot"]["policy"]["on_crash"]) == ("dead", 3, "retry")
