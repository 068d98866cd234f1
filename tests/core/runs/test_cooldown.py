from tests.support import BURST, config, expire, send, states


def test_a_cooldown_skips_by_key_and_names_the_earlier_run(app):
    h = app(config("cooldown: {period: 60d, key: data}", top="retention: 1d"))
    send(h, "a")
    h.advance("59d")
    expire(h)
    send(h, "a", "b")
    h.drain()
    assert states(h) == ["succeeded", "skipped:cooldown", "succeeded"]
    assert h.runs()[1]["related"] == h.runs()[0]["id"]
    h.api("POST", f"/v1/runs/{h.runs()[1]['id']}/replay")
    h.drain()
    assert states(h)[-1] == "succeeded"


def test_a_cooldown_ends_and_a_dead_run_starts_none(app):
    h = app(
        config("cooldown: {period: 1h}, retry: {attempts: 1}"), "def job(run):\n    assert run.event.data"
    )
    for data, wait in ((0, "1s"), (1, "59m"), (1, "1m"), (1, "1s")):
        send(h, data)
        h.advance(wait)
    assert states(h) == ["dead:error", "succeeded", "skipped:cooldown", "succeeded"]


def test_a_cooldown_on_the_same_key_leaves_the_debounce_its_burst(app):
    h = app(config("debounce: {period: 1m}, cooldown: {period: 1h}"), BURST)
    send(h, 1, 2)
    h.advance("5m")
    send(h, 3)
    h.drain()
    assert (states(h)[1:], h.runs()[0]["result"]) == (["skipped:debounce", "skipped:cooldown"], [1, 2])


def test_events_that_are_matched_late_are_judged_by_when_they_came(app, tmp_path):
    h = app(config("types: [typo]"))
    for n in range(3):
        send(h, n)
        h.advance("2m")
    (tmp_path / "runbell.yaml").write_text(config("cooldown: {period: 1m}"))
    h.deploy()
    h.api("POST", "/v1/events/replay", {"source": "s", "trigger": "t"})
    h.drain()
    assert states(h) == ["succeeded"] * 3
