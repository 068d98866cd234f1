"""What only a runner does with a command. `tests/runtime/commands` runs on both hosts."""

import pytest

from tests.runner.support import by_hand, pooled, take
from tests.runtime.commands.printed import result, stand_in
from tests.support import send, states


@pytest.mark.faults
def test_a_command_whose_work_is_done_is_not_stopped_for_an_hourly_cap(app, tmp_path):
    (tmp_path / "job.sh").write_text(stand_in(result((1000, 100, 0.01))))
    yaml = pooled("budget: {hourly: {tokens: 500}}")
    h = app(yaml.replace("handler: 'jobs:job'", "command: [sh, job.sh], protocol: claude"))
    runner = by_hand(h)
    send(h, 1)
    [hold] = take(h, runner)
    hold.on_passed_cap = hold.switch.throw  # As its keeper does, once the grace is over.
    h.runners.attempt(runner, hold)
    assert states(h) == ["succeeded"]
