"""Whole apps, drawn and played by seed. RUNBELL_SEEDS chooses others: `7`, or `1000-2000`."""

import os

import pytest

from tests.apps.play import AGENTS, DURABLE, MENDED, POOLED, QUICK, REPOINTED, SEEDS, play


def chosen():
    first, _, last = os.environ["RUNBELL_SEEDS"].partition("-")
    return range(int(first), int(last or first) + 1)


@pytest.mark.parametrize("seed", chosen() if "RUNBELL_SEEDS" in os.environ else QUICK)
def test_the_accounts_balance(seed):
    play(seed)


IN_CI = [
    seed for seed in (*SEEDS, *DURABLE, *AGENTS[:15], *POOLED[:25], *MENDED, *REPOINTED) if seed not in QUICK
]


@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=pytest.mark.faults) for seed in IN_CI]
    + [pytest.param(seed, marks=pytest.mark.soak) for seed in (*AGENTS[15:], *POOLED[25:])],
)
def test_the_accounts_balance_at_length(seed):
    play(seed)
