"""The counts of the durable benchmarks at small sizes, and that their judges can tell a fault."""

import pytest

from runbell.core.durable import event_waits
from tests.benchmarks import sample
from tests.benchmarks.durable import kills, maps, steps, waits
from tests.benchmarks.simulation import simulation


def test_a_small_step_is_one_call_and_one_write_unit():
    none, five = steps.counted(0), steps.counted(5)
    assert five.calls - none.calls == {"dynamodb.PutItem": 5}
    assert five.write_units - none.write_units == {"step": 5}


def test_resuming_a_thousand_steps_takes_under_ten_calls():
    assert steps.resumed(1000)[0].total() < 10


def test_the_simulation_is_metered_as_the_harness_is():
    with simulation(steps.YAML, steps=lambda run: steps.small_steps(run, 3)) as sim:
        for seed in range(2):
            sim.invoke("ingest", sample.signed(seed))
            with sim.metering() as usage:
                sim.run_for("1s")
    plain = steps.counted(3)
    assert (usage.calls, usage.write_units) == (plain.calls, plain.write_units)
    assert usage.read_units == plain.read_units


def test_ingest_makes_two_calls_on_an_awaited_source():
    usage, _ = waits.ingested(3, awaited=True)
    assert usage.write_units["pointer"]
    assert usage.calls.total() == 3 * 2


@pytest.mark.faults
def test_the_races_find_an_engine_that_does_not_look_for_waiters(monkeypatch):
    assert [len(each) for each in waits.raced(8).given.values()] == [1] * 8
    monkeypatch.setattr(event_waits, "_offer", lambda *_: None)
    assert len(waits.raced(8).given) < 8


def test_a_repeat_is_excused_only_as_the_last_thing_that_a_killed_worker_did():
    def marks(*whats):
        first = [{"what": what, "step": 0, "attempt": 1, "worker": 10} for what in whats]
        return [*first, {"what": "called", "step": 0, "attempt": 2, "worker": 20}]

    assert kills.repeats(marks("called"), {10}) == (1, 0)
    assert kills.repeats(marks("called"), {20}) == (0, 1)
    assert kills.repeats(marks("called", "kept"), {10}) == (0, 1)


def test_a_window_may_begin_at_any_start():
    assert maps.most_in_a_window([0, 9, 10, 18, 19], 10) == 3
    assert maps.most_in_a_window([0, 10, 20], 10) == 1
