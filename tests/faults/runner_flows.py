"""Flows of runs that a runner makes. The call that fails may be one of the admin function's on its behalf."""

from tests.faults import durable_flows  # noqa: F401 - Some of its flows are played again here.
from tests.faults.flows import FLOWS, HOOK, QUICK, Flow, call, flow, post
from tests.runner.support import by_hand, pooled, take
from tests.support import emitted, full, jobs, states, told


def on_a_runner(plain):
    assert "handler:" in plain.yaml
    return Flow(plain.yaml.replace("handler:", "runner: box, handler:"), plain.code, plain.play)


for name in ("attempt", "occurrence", "steps", "handover", "sleep"):
    FLOWS[f"{name}_on_a_runner"] = on_a_runner(FLOWS[name])


@flow(
    pooled(f"{QUICK}, budget: {{daily: {{tokens: 99}}}}", source=HOOK).replace(
        "sources:\n", "sources:\n  out: {}\n"
    ),
    """
    paid, calls = [], []
    def job(run):
        calls.append(1)
        with run.reserve(tokens=90):
            run.spend(tokens=3)
        run.once("pay", paid.append, 1)
        run.memory["n"] = run.memory.get("n", 0) + 1
        run.emit("out", "e", "x" * 100)
        return run.memory["n"]
    """,
)
def runner_operations(h):
    h.armed = False
    post(h, "a")
    h.armed = True
    h.drain()
    h.armed = False
    h.advance("3m")
    if states(h) == ["escalated:outcome_unknown"]:
        call(h, "/v1/jobs/j/actions/pay/settle", {"happened": bool(jobs().paid)})
    yield {"a": ["t"]}
    assert (h.runs()[0]["result"], jobs().paid, emitted(h)) == (1, [1], ["x" * 100])
    assert 3 <= h.runs()[0]["usage"]["tokens"] <= 3 * len(jobs().calls)


@flow(pooled(f"concurrency: {{key: data.n}}, {QUICK}", "concurrency: {limit: 1}", source=HOOK))
def runner_line(h):
    h.armed = False
    ids = [post(h, "a")]
    runner = by_hand(h)
    (hold,) = take(h, runner)
    del h.runners.work
    h.armed = True
    ids += [post(h, "b"), post(h, "c", 2)]
    h.drain()
    assert states(h).count("running") == 1 and "succeeded" not in states(h)
    h.runners.attempt(runner, hold)
    h.drain()
    yield {id: ["t"] for id in ids}
    assert states(h) == ["succeeded"] * 3


@flow(pooled(f"concurrency: {{limit: 1}}, budget: {{daily: {{tokens: 9}}}}, {QUICK}", source=HOOK))
def runner_dies(h):
    h.armed = False
    post(h, "a")
    (hold,) = take(h, by_hand(h))
    hold._exchange({"do": "reserve", "with": [{"tokens": 5}, True]})
    h.armed = True
    h.advance("75s")
    del h.runners.work
    yield {"a": ["t"]}
    run = full(h)
    assert ([each["outcome"] for each in run["history"]], run["usage"]["tokens"]) == (
        ["crash", "succeeded"],
        5,
    )


@flow(pooled(QUICK, source=HOOK))
def no_runner(h):
    h.armed = False
    by_hand(h)
    post(h, "a")
    h.advance("4m30s")
    h.armed = True
    h.advance("30s")
    h.armed = False
    h.advance("3m")
    del h.runners.work
    yield {"a": ["t"]}
    assert [*dict.fromkeys(told(h, "no_runner"))] == ["ALARM no_runner box", "OK no_runner box"]
