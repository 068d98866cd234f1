"""Plays one seed: draws an app, takes steps, winds down and balances the accounts.

To add a feature, draw its keys in `drawing`, have `work` or a step in `steps` use it and tell the `model`,
and say in `accounts` what must then be so.
"""

import logging
import random
import tempfile
from pathlib import Path
from unittest.mock import patch

from runbell.core.store import telemetry
from tests.apps import accounts, drawing, steps, work
from tests.apps.world import Mortal, World

LENGTH = 14
"""Steps in one play, which winds down sooner if its jobs have made `BUSY` attempts."""
BUSY = 20
SEEDS = range(200)
QUICK = SEEDS[:5]


def _steps(world):
    chance = world.chance
    # Leaving some steps out, and favouring others, makes the rest meet more often.
    weights = [weight * chance.choice([0, 1, 1, 1, 3]) for weight in steps.STEPS.values()]
    yield steps.wind_up
    for step in chance.choices(list(steps.STEPS), weights, k=LENGTH):
        if len(world.model.attempts) >= BUSY:
            break
        if chance.random() < 0.4:
            yield steps.drain
        yield step
    yield steps.wind_down


def play(seed):
    chance, log = random.Random(seed), []
    app = drawing.draw(chance)
    with (
        tempfile.TemporaryDirectory() as folder,
        patch("runbell.aws.table.time.sleep"),
        patch.object(telemetry.logger, "log") as logged,
    ):
        path = Path(folder, "runbell.yaml")
        path.write_text(app.text())
        path.with_name("jobs.py").write_text(work.MODULE)
        try:
            with Mortal(path) as h:
                world = World(h, path, app, chance, log)
                world.begin(work.work)
                for step in _steps(world):
                    step(world)
                    if world.surprises:
                        raise world.surprises[0]
                accounts.balance(world)
            failures = [call.args[1] for call in logged.call_args_list if call.args[0] >= logging.ERROR]
            assert not failures, f"the engine logged a failure of its own: {failures[0]}"
        except Exception as error:
            rerun = f"RUNBELL_SEEDS={seed} PYTHONHASHSEED=0 .venv/bin/pytest tests/apps/test_apps.py"
            error.add_note("\n".join([f"\nSeed {seed}. To play it again: {rerun}\n", str(app), *log]))
            raise
    return world
