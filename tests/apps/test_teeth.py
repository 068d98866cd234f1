"""With a mend taken out, several of the seeds that `test_apps` plays must fail, and for that very fault."""

import random
from collections import defaultdict
from types import SimpleNamespace

import pytest

from runbell.core.durable import event_waits
from runbell.core.runs import actions, attempts, journal
from runbell.core.store import engine, names
from runbell.jobs import waits
from runbell.jobs.outgoing import Outgoing
from tests.apps import drawing
from tests.apps.accounts import Unbalanced
from tests.apps.play import DURABLE, REPOINTED, SEEDS, play

ENOUGH = 3


class EmitsWaitForSuccess:
    """A replay of a paging job drops its emits: a postponement keeps its cursor, and not them."""

    def take_out(self, monkeypatch):
        keep = Outgoing.keep

        def carrying(self, *, last):
            mine = vars(self._facts.engine).setdefault("carried", defaultdict(dict))[self._facts.run["sk"]]
            mine |= self._emits
            self._emits = dict(mine) if last else {}
            return keep(self, last=last)

        monkeypatch.setattr(Outgoing, "keep", carrying)

    def could_show(self, used, every):
        return any(each.pages > 1 and each.cursor and each.emits_to for each in used)

    def shows(self, wrong, books):
        paged = {each.run for each in books.kept if any(name.startswith("page") for name in each.wrote)}
        replayed = [run["id"] for run in books.runs if run["id"] in paged and run["replayed_by"]]
        lines = wrong.get("emits_are_what_was_kept", ())
        return any(line.startswith(f"lost, of {id}") for line in lines for id in replayed)


class ARunForgetsItsEarlierJob:
    """Pointing a trigger at another job pays twice."""

    def take_out(self, monkeypatch):
        of_run = actions.of_run
        monkeypatch.setattr(
            actions, "of_run", lambda at, run, keys: of_run(at, run | {"earlier_jobs": ()}, keys)
        )

    def shows(self, wrong, books):
        return any("again for its event" in line for line in wrong.get("no_once_repeats", ()))


class KeysGoByName(ARunForgetsItsEarlierJob):
    """Renaming a job pays twice."""

    def take_out(self, monkeypatch):
        super().take_out(monkeypatch)
        key = actions.key

        def by_name(workspace, job, name):
            return key(workspace, names.shown(engine.current(), workspace, "job", job), name)

        monkeypatch.setattr(actions, "key", by_name)

    def could_show(self, used, every):
        return any(each.pays_from == 0 for each in used)

    def shows(self, wrong, books):
        renamed = {id for name, id in books.model.ids.items() if name != id}
        return any(f"again for {id}," in line for line in wrong.get("no_once_repeats", ()) for id in renamed)


class TheLoserOfARaceProposes:
    """An attempt that lost a race for memory keeps its proposals."""

    def take_out(self, monkeypatch):
        plan = attempts._plan

        def proposing(at, run, outcome):
            if outcome.kept:
                outcome.proposals = [each for each in outcome.kept.effects if each["do"] == "propose"]
            move = plan(at, run, outcome)
            if outcome.kind == "overtaken":
                move.effects = [*move.effects, *outcome.proposals]
            return move

        monkeypatch.setattr(attempts, "_plan", proposing)

    def could_show(self, used, every):
        return any(each.counts and each.proposes for each in used)

    def shows(self, wrong, books):
        losers = [each.run for each in books.model.attempts if books.outcome(each) == "overtaken"]
        lines = wrong.get("proposals_are_what_was_kept", ())
        return any(
            line.startswith(f"never kept, or kept already, of {id}") for line in lines for id in losers
        )


def _only_later_events(*given, criteria=event_waits.criteria):
    step, passed_over = criteria(*given)
    return step | {"after": engine.current().stamp()}, passed_over


def _drawn(seed):
    return drawing.draw_durable(random.Random(seed))


DURABLE_MENDS = {
    "a_wait_gets_the_first_event_that_fits": ("wait", event_waits, "criteria", _only_later_events),
    "a_kept_step_is_never_called_again": ("step", journal, "inherited", lambda runs: None),
    "answers_reach_their_own_questions": ("ask", waits, "keys", SimpleNamespace(digest=lambda asked: "")),
}


def could_show(fault, seed):
    """It saves time to pass over the apps whose jobs do nothing that the fault touches."""
    app = drawing.draw(random.Random(seed))
    used = [app.jobs[trigger.fields["job"]].script for trigger in app.triggers.values()]
    return fault.could_show(used, [job.script for job in app.jobs.values()])


def shows(fault, seed):
    try:
        play(seed)
    except Unbalanced as error:
        return bool(error.books) and fault.shows(error.wrong, error.books)
    except AssertionError:  # It noticed something on the way, which is not the proof that is wanted.
        pass
    return False


def look_for(fault, monkeypatch, seeds):
    fault.take_out(monkeypatch)
    caught = []
    for played, seed in enumerate(seeds, 1):
        if shows(fault, seed):
            caught.append(seed)
        if len(caught) == ENOUGH:
            print(f"{type(fault).__name__}: the seeds {caught} noticed, of {played} played")
            return
    pytest.fail(f"only the seeds {caught} noticed")


@pytest.mark.faults
@pytest.mark.parametrize("fault", [EmitsWaitForSuccess, KeysGoByName, TheLoserOfARaceProposes])
def test_a_mend_that_is_taken_out_is_missed(fault, monkeypatch):
    look_for(fault(), monkeypatch, (seed for seed in SEEDS if could_show(fault(), seed)))


@pytest.mark.faults
def test_a_run_that_forgets_its_earlier_job_is_noticed(monkeypatch):
    look_for(ARunForgetsItsEarlierJob(), monkeypatch, REPOINTED)


@pytest.mark.faults
@pytest.mark.parametrize("account", DURABLE_MENDS)
def test_a_rule_of_durable_calls_that_is_taken_out_is_missed(account, monkeypatch):
    kind, *mend = DURABLE_MENDS[account]
    monkeypatch.setattr(*mend)
    fault = SimpleNamespace(shows=lambda wrong, books: account in wrong)
    assert any(shows(fault, seed) for seed in DURABLE if f"kind={kind!r}" in str(_drawn(seed)))
