import sys
from collections import Counter

import pytest

from runbell.core.delivery import endpoints, pacing, slow_lane
from runbell.parsing.times import MINUTE, SECOND
from tests.core.delivery import slots
from tests.core.delivery.slots import HANG, Slots
from tests.faults.promises import stored
from tests.support import counting, hints

QUICK = 100


@pytest.fixture
def start(app, no_sockets):
    return lambda *trigger, **takes: Slots(app(slots.yaml(takes, *trigger), slots.CODE), takes)


def outcomes(h):
    return Counter((each["endpoint"], each["status"], each["attempts"]) for each in stored(h, "proposal"))


def tickets(h):
    return [each for each in stored(h, "hold") if each["sk"].startswith("ticket#")]


def crowded(start, count=6, **more):
    """`stuck` has hung once, and the rest of its deliveries wait for the lane."""
    world = start(stuck=HANG, **more)
    world.propose(*["stuck"] * count)
    world.play(SECOND)
    assert len(tickets(world.h)) == count - 1
    return world


@pytest.mark.parametrize("takes", [HANG, 2 * SECOND])
@pytest.mark.faults
def test_others_do_not_wait_behind_an_endpoint_that_hangs_or_is_slow(start, takes):
    world = start(stuck=takes, well=QUICK)
    world.propose(*["stuck"] * 80, "well")
    sent = range(10 * SECOND, 70 * SECOND, 7 * SECOND)
    world.play(75 * SECOND, [(at, lambda: world.propose("well")) for at in sent])
    waits = [answered - at for at, answered in zip((0, *sent), world.answered["well"], strict=True)]
    assert waits[0] < 2 * SECOND and max(waits[1:]) < SECOND // 2
    assert world.most_at_once["stuck"] == 2


def test_a_delivery_is_set_aside_by_one_read_and_one_write(start):
    world = crowded(start, count=2)
    hints(world.h, "deliveries")
    world.propose("stuck")
    with counting(world.h, ["dynamodb"]) as calls:
        world.h.deliver("deliveries")
    assert calls == {"BatchGetItem": 1, "TransactWriteItems": 1} and len(tickets(world.h)) == 2


def test_where_tenants_take_turns_not_even_the_first_waits_for_another_endpoints_backlog(app, no_sockets):
    takes = {"stuck": HANG, "well": QUICK}
    world = Slots(app(slots.yaml(takes), slots.CODE), takes, fair=True)
    world.propose(*["stuck"] * 10, "well")
    world.play(SECOND // 5)
    assert world.answered["well"][0] <= QUICK + 5 * slots.CALL


@pytest.mark.faults
def test_endpoints_that_hang_share_one_slot_and_a_slow_one_keeps_its_pace_beside_them(start):
    world = start(a=HANG, b=HANG, c=HANG, slow=2 * SECOND, well=QUICK)
    world.propose(*["a", "b", "c"] * 12, *["slow"] * 31)
    world.play(2 * MINUTE, [(90 * SECOND, lambda: world.propose("well"))])
    assert 90 * SECOND < world.answered["well"][0] < 91 * SECOND
    _, first, *_, last = world.answered["slow"]
    assert len(world.answered["slow"]) == 31 and last - first < 32 * SECOND, "two in each 2 s"


def test_a_healthy_endpoint_has_both_slots(start):
    world = start(well=400)
    world.propose(*["well"] * 60)
    world.play(15 * SECOND)
    assert outcomes(world.h) == {("well", "delivered", 1): 60} and world.most_at_once["well"] == 2
    assert not tickets(world.h) and not any("due_at" in each for each in stored(world.h, "hold"))


def test_one_that_begins_to_hang_in_a_burst_holds_both_slots_only_once(start):
    world = start(stuck=QUICK, well=QUICK)
    world.propose(*["stuck"] * 40, "well")
    world.play(30 * SECOND, [(SECOND, lambda: world.takes.update(stuck=HANG))])
    assert HANG < world.answered["well"][0] < HANG + 3 * SECOND


def test_waiting_uses_up_no_try_and_each_is_sent_once_after_recovery(start):
    world = start(stuck=HANG)
    world.propose(*["stuck"] * 40)
    world.play(3 * MINUTE, [(130 * SECOND, lambda: world.takes.update(stuck=QUICK))])
    assert outcomes(world.h) == {("stuck", "dead", 1): 13, ("stuck", "delivered", 1): 27}
    assert len({each.headers["webhook-id"] for each in world.h.deliveries()}) == len(world.h.deliveries())
    world.h.advance("10m")
    world.propose(*["stuck"] * 3)
    world.h.deliver("deliveries")
    assert outcomes(world.h)["stuck", "delivered", 1] == 30, "it is out of the slow lane"


def test_a_tick_costs_the_same_however_many_wait(start):
    world = crowded(start)

    def tick():
        world.h.advance("1m", outage=True)
        with counting(world.h) as calls:
            world.h.invoke("tick")
        return calls

    few = tick()
    hints(world.h, "deliveries")
    world.propose(*["stuck"] * 30)
    while world.h.deliver("deliveries"):
        pass
    assert len(tickets(world.h)) == 35 and tick() == few


@pytest.mark.parametrize("died", [False, True])
def test_a_lost_hint_or_a_round_that_died_is_made_good(start, died):
    world = crowded(start)
    h, world.h.receiver = world.h, lambda delivery: 200
    assert hints(h, "deliveries") == [{"slow_lane": True}]
    if died:
        with pytest.raises(SystemExit):
            slow_lane.serve(h.engine, lambda at: sys.exit())
    h.advance("3m")
    assert outcomes(h) == {("stuck", "dead", 1): 1, ("stuck", "delivered", 1): 5}


def test_a_trial_that_died_holds_nobody_for_long_and_counts_as_slow(start, monkeypatch):
    world = start("retry: {attempts: 2}", stuck=QUICK)
    world.propose("stuck", "stuck")
    h, world.h.receiver = world.h, lambda delivery: sys.exit()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(pacing, "_settle", lambda *_: None)
        h.deliver("deliveries")
    h.receiver = lambda delivery: 200
    h.advance("3m")
    assert outcomes(h) == {("stuck", "delivered", 1): 1, ("stuck", "delivered", 2): 1}
    assert stored(h, "hold")[0]["slow_until"] > h.now


def test_a_pause_holds_those_that_wait_for_the_lane(start):
    h = crowded(start).h
    h.receiver = lambda delivery: 200
    h.api("POST", "/v1/pause")
    h.advance("5m")
    assert len(h.deliveries()) == 1
    h.api("POST", "/v1/resume")
    h.drain()
    assert outcomes(h)["stuck", "delivered", 1] == 5 and not tickets(h)


def test_those_that_wait_for_a_deleted_endpoint_end(start):
    h = crowded(start).h
    h.api("DELETE", f"/v1/endpoints/{endpoints.id_of(h.engine, 'default', 'stuck')}")
    h.drain()
    assert outcomes(h) == {("stuck", "dead", 1): 1, ("stuck", "dead", 0): 5}
