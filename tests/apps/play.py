"""Plays one seed: draws an app, takes steps, winds down and balances the accounts.

To add a feature, draw its keys in `drawing`, have `work` or a step in `steps` use it and tell the `model`,
and say in `accounts` what must then be so.
"""

import logging
import random
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from runbell.core.store import telemetry
from tests.apps import (
    accounts,
    agent_work,
    drawing,
    durable_steps,
    durable_work,
    mending_steps,
    pooled_steps,
    repointing_steps,
    steps,
    work,
)
from tests.apps import durable_accounts as _  # noqa: F401 - It adds its accounts.
from tests.apps.world import Mortal, World

LENGTH = 14
"""Steps in one play, which winds down sooner if its jobs have made `BUSY` attempts."""
BUSY = 20
SEEDS = range(200)
DURABLE = range(1_000_000, 1_000_080)
"""The apps of seeds from here on make durable calls."""
AGENTS = range(2_000_000, 2_000_030)
"""Those from here on have an agent."""
POOLED = range(3_000_000, 3_000_090)
"""Those from here on are of each kind in turn. Most of their jobs are on runners, and deploys move them."""
MENDED = range(4_000_000, 4_000_004)
"""Those from here on have a schedule that is backfilled, and memory that is mended."""
REPOINTED = range(5_000_000, 5_000_020)
"""Those from here on have two jobs that pay, and deploys often point a trigger at the other."""
QUICK = [SEEDS[0], SEEDS[2], DURABLE[3], POOLED[1]]


def _steps(world, table):
    chance = world.chance
    # Leaving some steps out, and favouring others, makes the rest meet more often.
    weights = [weight * chance.choice([0, 1, 1, 1, 3]) for weight in table.values()]
    yield steps.wind_up
    for step in chance.choices(list(table), weights, k=LENGTH):
        if sum(not each.call for each in world.model.attempts) >= BUSY:
            break
        if chance.random() < 0.4:
            yield steps.drain
        yield step
    yield steps.wind_down


def play(seed):
    chance, log = random.Random(seed), []
    kinds = (drawing.draw, steps), (drawing.draw_durable, durable_steps), (drawing.draw_agent, agent_work)
    is_pooled, is_mended = POOLED.start <= seed < MENDED.start, MENDED.start <= seed < REPOINTED.start
    kind = seed % 3 if is_pooled else (seed >= DURABLE.start) + (seed >= AGENTS.start)
    draw, moves = kinds[0 if seed >= MENDED.start else kind]
    app, table = draw(chance), moves.STEPS
    if is_pooled:
        pooled_steps.give_runners(chance, app)
        table = table | pooled_steps.STEPS
    if is_mended:
        mending_steps.give_a_schedule(chance, app)
        table = table | mending_steps.STEPS
    if seed >= REPOINTED.start:
        repointing_steps.give_two_paying_jobs(chance, app)
        table = table | repointing_steps.STEPS
    with (
        tempfile.TemporaryDirectory() as folder,
        patch("runbell.aws.table.time.sleep"),
        patch.object(telemetry.logger, "log") as logged,
    ):
        path = Path(folder, "runbell.yaml")
        path.write_text(app.text())
        path.with_name("jobs.py").write_text(work.MODULE + agent_work.MODULE)
        try:
            with Mortal(path) as h:
                world = World(h, path, app, chance, log)
                world.begin(partial(work.work, durably=durable_work.follow))
                with agent_work.conversing(world, import_module("jobs")):
                    for step in _steps(world, table):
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
