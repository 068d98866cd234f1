import re

import pytest

from runbell.config.problems import ConfigError
from runbell.project.template import template

APP = "sources: {hub: {}, cases: {queue: {}}}\njobs: {review: {handler: 'jobs:review'}}\ntriggers:\n  t:\n"
ON_EVENT = APP + "    job: review\n    source: hub\n    "
ON_CRON = APP + "    job: review\n    cron: '@daily'\n    "
SOURCE = "sources:\n  s:\n    "
JOB = "jobs:\n  j:\n    "
AGENT = JOB + "agent: {model: 'bedrock:x', "
LAMBDA = "lambda: arn:aws:lambda:eu-west-1:123456789012:function:f"

# Each mistake is on the file's last line.
MISTAKES = [
    ("# nothing", "the file is empty"),
    ("- a", "expected a mapping"),
    ("owner: a@example.com\ntrigers: {}", "Did you mean 'triggers'"),
    ("jobs: {}\njobs: {}", "duplicate key 'jobs', first used on line 1"),
    ("workspace: a\n---\nworkspace: a", "duplicate workspace 'a'"),
    ("jobs:\n\treview: {}", "Replace tabs"),
    ("jobs: {}\nsources: {a: {}", "Close the bracket"),
    ("jobs: {}\nowner: !Ref Owner@example.com", "tag '!Ref'"),
    ("jobs: {}\nowner: \x07", "U\\+0007"),
    ("jobs: {}\n<<: 3", "merges only mappings"),
    ("jobs: [a]", "expected a mapping"),
    (ON_CRON + "\nmonitors:\n  t: {every: 1h, secret: k}", "would share one alert"),
    ("owner: ops", "not an email address"),
    ("owner:", "has no value"),
    ("retention: 59m", "at least 1h"),
    ("min_interval: 30s", "at least 1m"),
    ("budget: {run: {tokens: 1}}", "unknown key 'run'"),
    ("budget: {daily: {cost_usd: -1}}", "amount of dollars"),
    ("budget: {daily: {cost_usd: '1,200'}}", "amount of dollars"),
    ("budget: {daily: {cost_usd: 0.0000001}}", "finer than a microdollar"),
    ("sources:\n  My Hub: {}", "such as 'my-hub'"),
    (SOURCE + "secret: s\n    provider: githb", "Did you mean 'github'"),
    (SOURCE + "provider: github", "needs a secret"),
    (SOURCE + "secret: s", "needs a provider"),
    (SOURCE + "{provider: github, secret: s, header: X-Sig}", "only to `provider: hmac`"),
    (SOURCE + "{provider: hmac, secret: s, prefix: a, hmac: {}}", "Move it under hmac"),
    (SOURCE + "{provider: github, secret: s, queue: {}}", "cannot be used together"),
    (SOURCE + "connections: [a]", "only a poll or a cross_check"),
    (SOURCE + "poll: {handler: 'jobs:items', every: 30s}", "at least 1m"),
    (SOURCE + "poll: {handler: 'jobs:item', every: 1m}", "Did you mean 'items'"),
    (SOURCE + "poll: {handler: 'jobs:items', evry: 1m}", "Did you mean 'every'"),
    (SOURCE + "heartbeat:", "expect_every is missing"),
    (SOURCE + "heartbeat: {expect_every: 1h, active: {hours: 9-25}}", "range of hours"),
    (SOURCE + "heartbeat: {expect_every: 1h, active: {days: [mun]}}", "not a day"),
    (SOURCE + "eventbridge: {}", "pattern is empty"),
    (SOURCE + "eventbridge: {source: aws.ec2}", "needs a list"),
    ("jobs:\n  j: {}", "needs one of handler, lambda, agent"),
    (JOB + "handler: jobs.review", "not module:function"),
    (JOB + "handler: jobs:reveiw", "Did you mean 'review'"),
    (JOB + "handler: job:review", "Did you mean 'jobs'"),
    (JOB + "handler: jobs.py:review", "Leave out the .py"),
    (JOB + "{handler: 'jobs:review', spec: none.md}", "No such file"),
    (JOB + "{handler: 'jobs:review', examples: none}", "no folder"),
    (JOB + LAMBDA + "\n    role: arn:aws:iam::123456789012:role/r", "own role"),
    (JOB + LAMBDA + "\n    runner: box", "in its own function"),
    (JOB + "handler: jobs:review\n    runner: Build Box", "such as 'build-box'"),
    (JOB + "command: [ls]\n    runner: box\n    role: arn:aws:iam::123456789012:role/r", "no run.aws"),
    (JOB + "handler: jobs:review\n    protocol: json", "only to a command"),
    (JOB + "command: [ls]\n    protocol: claud", "Did you mean 'claude'"),
    (JOB + "command: git log -1", r"no shell.*like \[git, log, -1\]"),
    (JOB + "command: []", "a list of a program"),
    (JOB + "command: [git log]", "comma between"),
    (JOB + "command: ['']", "name is empty"),
    (JOB + "command:\n      - ls\n      - a: b", "expected text.*in quotes"),
    (JOB + 'command: [ls, "a\\0"]', "argument cannot hold"),
    (JOB + f"command: [ls, {'a' * 9000}]", "limit is 8 KB"),
    (JOB + "command: [./none.sh]", "no file './none.sh'"),
    (JOB + "command: [./jobs.py]", r"chmod \+x ./jobs.py"),
    (JOB + "command: [jobs.py]", "Write ./jobs.py"),
    (JOB + "protocol: claude\n    command: [claude, -p]", "claude would print no JSON.*stream-json"),
    (JOB + "protocol: codex\n    command: [/opt/codex, exec]", "codex would print no JSON.*--json"),
    (JOB + "command: [ls]\n    endpoints: [erp]", "cannot propose"),
    (JOB + "command: [ls]\n    connections: [github]\n    env:\n      K: {secret: githb}", "mean 'github'"),
    (JOB + "command: [ls]\n    env: {K: {secret: a}}", "Add its name to connections"),
    (JOB + "command: [ls]\n    env: {K: {secrets: a}}", "or write {secret: NAME}"),
    (JOB + "{handler: 'jobs:review', connections: a, env: {K: {secret: a}}}", "only a command takes"),
    ("env: {K: {secret: a}}", "env of a command job"),
    (JOB + "{command: [ls], runner: box}\ntriggers: {t: {job: j, cron: '@daily', timeout: 25h}}", "most 24h"),
    (JOB + "{command: [ls]}\ntriggers: {t: {job: j, cron: '@daily', timeout: 2h}}", "give the job a runner"),
    (JOB + "agent: {model: 'openai:gpt-4o'}", "needs an API key"),
    (JOB + "agent: {model: 'bedrock:x', tools: [memroy]}", "Did you mean 'memory'"),
    (JOB + "agent: {model: 'bedrock:x', tools: [emit, emit]}", "two tools"),
    (AGENT + "tools: [emit], mcp: {url: 'https://x', tools: [emit]}}", "two tools are called 'emit'"),
    (AGENT + "mcp: {url: 'https://x', tools: [a.b, a_b]}}", "two tools are called 'a_b'"),
    (AGENT + "mcp: {url: 'https://x', tools: []}}", "no tool is listed"),
    (AGENT + "mcp: {url: 'https://x'}}", "tools"),
    (AGENT + "tools: ['jobs:review'], approve: [reveiw]}", "no tool 'reveiw'. Did you mean 'review'"),
    (AGENT + "tools: ['jobs:review'], approve: ['jobs:review']}", "with no module"),
    (AGENT + "output: 'jobs:Verdict'}", "has no class 'Verdict'"),
    (AGENT + "settings: {temprature: 1}}", "Did you mean 'temperature'"),
    (AGENT + "settings: {openai_store: true}}", "no such setting"),
    (AGENT + "settings: {temperature: hot}}", "not a number"),
    (AGENT + "settings: {max_tokens: 9}}", "Set agent.max_tokens"),
    (
        JOB + "connections: [crm]\n    agent:"
        " {model: 'openai:x', mcp: {url: 'https://x', connection: crm, tools: a}}",
        "needs an API key",
    ),
    (APP + "    {job: reveiw, source: hub}", "Did you mean 'review'"),
    (APP + "    {job: review, source: hubb}", "Did you mean 'hub'"),
    (APP + "    {job: review, schedule: '@daily'}", "Did you mean 'cron'"),
    (APP + "    {job: review, cron: '* * * * *'}", "1m apart.*min_interval \\(5m\\)"),
    (APP + "    {job: review, cron: 0 0 30 2 *}", "never fires"),
    (APP + "    job: review\n    cron: */5 * * * *", "in quotes"),
    (APP + "    {job: review, at: 01/02/2027}", "ISO 8601"),
    (
        APP + "    {job: review, source: cases}\n  u: {job: review, source: cases}",
        "already has the trigger 't'",
    ),
    (ON_EVENT + "cron: '@daily'", "source and cron cannot"),
    (ON_EVENT + 'when: data.state == "open"', "single quotes"),
    (ON_EVENT + "when: ! data.draft", "tag '!'.*in quotes"),
    ("```yaml", "Markdown fence"),
    (ON_EVENT + "late: 1m", "only to a schedule"),
    (ON_EVENT + "types: []", "matches no event"),
    (ON_EVENT + "types:\n      - a\n      - [b]", "expected text"),
    (ON_EVENT + "timeout: 30", "no unit"),
    (ON_EVENT + "timeout: 15m", "at most 14m30s"),
    (ON_EVENT + "retry: 3", "attempts, initial, max"),
    (ON_EVENT + "retry: {attempts: 0}", "from 1 to 100"),
    (ON_EVENT + "concurrency: {limit: true}", "not a whole number"),
    (ON_EVENT + "concurrency: {limit: 1001}", "from 1 to 1,000"),
    (ON_EVENT + "approval: automatic", "Did you mean 'auto'"),
    (ON_EVENT + "rate:\n      runs: 1\n      per: 1m\n      kye: a", "Did you mean 'key'"),
    (ON_EVENT + "debounce: {period: 1m, max_wait: 1s}", "shorter than the period"),
    (ON_CRON + "timezone: Europe/Londn", "Did you mean 'Europe/London'"),
    (ON_CRON + "timezone: new york", "Did you mean 'America/New_York'"),
    (ON_CRON + "when: data", "only to a trigger with a source"),
    (ON_CRON + "cooldown: {period: 1m}", "only to a trigger with a source"),
    ("monitors: {m: {every: 1h}}", "secret is missing"),
    ("monitors: {m: {every: 1h, timezone: UTC, secret: s}}", "only to a monitor with a cron"),
]


@pytest.mark.parametrize(("text", "said"), MISTAKES, ids=[said for _, said in MISTAKES])
def test_a_mistake_is_one_problem_with_its_line_and_fix(problems, text, said):
    [problem] = problems(text)
    assert problem.line == text.count("\n") + 1
    assert re.search(said, str(problem))


def test_all_problems_come_at_once(load, tmp_path):
    text = (
        "ownr: a\nsources: {s: {provider: x}}\ntriggers:\n  t:\n    source: s\n    job: j\n    timeout: x\n"
    )
    text += "---\nworkspace: B"
    with pytest.raises(ConfigError) as caught:
        load(text)
    lines = str(caught.value).splitlines()
    assert [problem.line for problem in caught.value.problems] == [1, 2, 6, 7, 9]
    assert lines[0] == f"{tmp_path / 'runbell.yaml'}:1: ownr: unknown key 'ownr'. Did you mean 'owner'?"
    assert len(lines) == 5


def test_the_workers_timeout_comes_from_the_environment(problems):
    for value, said in (("120", "timeout"), ("2m", "Give it in seconds")):
        [problem] = problems(ON_EVENT, environ={"RUNBELL_WORKER_TIMEOUT": value})
        assert said in str(problem)


def test_a_worker_timeout_is_valid_only_if_the_template_takes_it(load, problems):
    least, most = (template()["Parameters"]["WorkerTimeout"][bound] for bound in ("MinValue", "MaxValue"))
    for seconds in (least, most):
        assert load("jobs: {}", {"RUNBELL_WORKER_TIMEOUT": str(seconds)}).worker_seconds == seconds
    for seconds in (least - 1, most + 1, "9" * 5000):
        [problem] = problems("jobs: {}", environ={"RUNBELL_WORKER_TIMEOUT": str(seconds)})
        assert f"from {least} to {most}" in problem.fix


def test_a_no_break_space_is_named(problems):
    [problem] = problems("owner:\u00a0ops@example.com\njobs: {}")
    assert problem.line == 1 and "no-break space" in problem.fix


def test_a_pasted_secret_is_not_repeated(problems):
    [problem] = problems(SOURCE + "{provider: stripe, secret: whsec_AbC123}")
    assert "AbC123" not in str(problem) and "runbell secret set" in problem.fix


def test_keys_cannot_drive_the_terminal(problems):
    [problem] = problems('"\\e[2J\\nx": 1')
    assert str(problem).isprintable()


def test_a_spec_has_a_limit(problems, tmp_path):
    (tmp_path / "spec.md").write_text("x" * (64 * 1024 + 1))
    [problem] = problems(JOB + "{handler: 'jobs:review', spec: spec.md}")
    assert "larger than 64 KB" in problem.message


@pytest.mark.parametrize(
    "code",
    [
        "async def go(run): ...",
        "from elsewhere import thing as go",
        "from elsewhere import *",
        "try:\n    go = make()\nexcept Exception:\n    pass",
        "def __getattr__(name): ...",
    ],
)
def test_any_way_of_defining_a_handler_passes(load, tmp_path, code):
    (tmp_path / "team").mkdir()
    (tmp_path / "team/work.py").write_text(code)
    assert load(JOB + "handler: team.work:go").warnings == []


def test_an_installed_handler_passes(load):
    assert load(JOB + "handler: json:dumps").workspaces[0]["jobs"]["j"]["handler"] == "json:dumps"


def test_code_that_does_not_compile_warns(load, tmp_path):
    (tmp_path / "jobs.py").write_text("\ndef review(run:\n")
    [warning] = load(JOB + "handler: jobs:review").warnings
    assert "jobs.py does not compile" in warning.message and "line 2" in warning.message
