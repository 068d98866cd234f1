"""Fails the AWS calls of each flow one at a time, lets the clock run, and checks the promises."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.faults import agent_flows, durable_flows, promises, runner_flows  # noqa: F401 - They add their flows.
from tests.faults.flows import FLOWS, Flow
from tests.faults.injection import Forking, Unlucky, faults_of
from tests.support import config

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")  # xdist has a thread.


def play(folder, name, position=None, fault=None):
    """Answers the calls that could have been failed."""
    return play_on(Unlucky(folder / "runbell.yaml", position, fault), folder, name)


def play_on(harness, folder, name):
    flow = FLOWS[name]
    (folder / "runbell.yaml").write_text(flow.yaml)
    (folder / "jobs.py").write_text(flow.code)
    with harness as h:
        h.armed = True
        steps = flow.play(h)
        acknowledged = next(steps)
        h.armed = False
        h.advance("12m")
        promises.check(h, acknowledged)
        next(steps, None)
        return h.calls


def cases_of(calls):
    return [(position, fault) for position, call in enumerate(calls) for fault in faults_of(call)]


def replayed(folder, name, position, fault):
    """What goes wrong, if anything, when the flow is played from its start with this one fault."""
    try:
        assert len(play(folder, name, position, fault)) > position, "the fault was never injected"
    except AssertionError as error:
        return str(error)[:600] or repr(error)
    return ""


def forked(folder, name):
    """The flow's calls and the verdict on every case, without playing what comes before each fault again."""
    play(folder, name)  # Or each process would import and cache for itself what the rest of the flow needs.
    harness = Forking(folder / "runbell.yaml")
    with harness.reporting():
        calls = play_on(harness, folder, name)
    left = [case for case in cases_of(calls) if case not in harness.verdicts]
    return calls, harness.verdicts | {case: replayed(folder, name, *case) for case in left}


def judge(name, calls, verdicts):
    broken = [f"{fault} at call {at} ({calls[at]}): {said}" for (at, fault), said in verdicts.items() if said]
    print(f"{name}: {len(verdicts)} faults in {len(calls)} calls", *broken, sep="\n", flush=True)
    assert verdicts and not broken, "\n".join(broken)


QUICK = ("ask", "keep", "slot")


@pytest.mark.parametrize(
    "name", [each if each in QUICK else pytest.param(each, marks=pytest.mark.faults) for each in FLOWS]
)
def test_some_calls_fail(tmp_path, name):
    calls = play(tmp_path, name)
    cases = random.Random(name).sample(cases_of(calls), 2)
    judge(name, calls, {case: replayed(tmp_path, name, *case) for case in cases})


@pytest.mark.faults
@pytest.mark.parametrize("name", FLOWS)
def test_every_call_fails_in_every_way(tmp_path, name):
    judge(name, *forked(tmp_path, name))


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.faults
def test_forks_find_what_replays_find(tmp_path, monkeypatch, threaded):
    def impatient(h):
        """Expects, wrongly, that the first try is always answered."""
        h.armed = False
        h.api("GET", "/v1/runs")
        h.armed = True
        with ThreadPoolExecutor(1) as pool:
            get = partial(h.api, "GET", "/v1/sources")
            status = (pool.submit(get).result() if threaded else get()).status
        yield {}
        assert status != 502, "it crashed"

    monkeypatch.setitem(FLOWS, "impatient", Flow(config(), "def job(run): pass", impatient))
    calls, verdicts = forked(tmp_path, "impatient")
    assert verdicts == {case: replayed(tmp_path, "impatient", *case) for case in cases_of(calls)}
    assert {said.partition("\n")[0] for said in verdicts.values()} == {"", "it crashed"}
