"""The agents' benchmarks, as far as they count and do not time."""

import pytest

from tests.benchmarks import agents


@pytest.mark.faults
def test_an_agent_of_sixty_turns_repeats_only_the_two_calls_that_kills_cut_short():
    assert [row for row in agents.long_agent() if not row.met] == []


@pytest.mark.faults
def test_storage_grows_in_step_with_a_conversation_and_going_on_takes_no_more_calls():
    (_, short, few, _), (_, long, many, _) = agents.measured(5), agents.measured(40)
    assert many / 40 < 1.1 * few / 5
    assert long.calls.total() == short.calls.total()
