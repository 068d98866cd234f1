from tests.support import config, full, send, states, told

DONE = ["succeeded"]


def test_a_job_that_answers_itself_stops_at_once(app):
    h = app(config(), "def job(run):\n    run.emit('s', 'again', 1)")
    h.send("s", "e", 1, id="root")
    h.drain()
    assert (states(h), told(h)) == (["succeeded", "skipped:self_origin"], [])
    root, child = full(h, 0)["event"], full(h)["event"]
    assert (child["depth"], child["causation_id"], child["correlation_id"]) == (
        1,
        "root",
        root["correlation_id"],
    )


def test_our_own_bot_is_skipped(app):
    h = app(config(source="provider: token, secret: k, origin: data.who, self: [bot]"), secrets={"k": "hush"})
    for who in ("bot", "human"):
        h.post("/hooks/default/s", f'{{"who": "{who}"}}', {"authorization": "Bearer hush"})
    h.drain()
    assert states(h) == ["skipped:self_origin", "succeeded"]


def cycle(app, copies, limits):
    yaml = config(f"types: [ping], {limits}") + f"  u: {{source: s, job: j, types: [pong], {limits}}}\n"
    code = f"""
        def job(run):
            for _ in range({copies}):
                run.emit("s", "pong" if run.trigger == "t" else "ping")
    """
    h = app(yaml, code)
    send(h, 1, type="ping")
    h.drain()
    return h


def test_a_cycle_stops_at_max_depth_and_alerts(app):
    h = cycle(app, 1, "max_depth: 3")
    assert (states(h), told(h)) == (DONE * 4 + ["skipped:depth"], ["ALARM loop t"])
    h.advance("1h")
    assert told(h)[1:] == ["OK loop t"]


def test_a_fan_out_stops_at_the_chains_cap(app):
    h = cycle(app, 3, "max_runs_per_chain: 6")
    assert sorted(states(h)) == ["skipped:chain"] * 13 + DONE * 6


HAND_OUT = """
    def job(run):
        for n in range(60 if run.event.type == "ping" else 0):
            run.emit("s", "pong", n)
        if run.event.data == 59 and run.event.type == "pong":
            run.emit("s", "ping")
"""


def hand_out(app, limit=""):
    h = app(config("types: [ping]") + f"  u: {{source: s, job: j, types: [pong], {limit}}}\n", HAND_OUT)
    send(h, 1, type="ping")
    h.drain()
    return h


def test_the_default_cap_lets_wide_work_run_and_stops_what_comes_round_again(app):
    h = hand_out(app)
    assert (states(h, "u"), states(h, "t")) == (DONE * 60, ["succeeded", "skipped:chain"])


def test_a_cap_that_is_set_stops_wide_work_too(app):
    assert states(hand_out(app, "max_runs_per_chain: 50"), "u") == DONE * 49 + ["skipped:chain"] * 11


def test_the_default_cap_holds_where_a_sender_continues_the_chain(app):
    h = app(config())
    for _ in range(52):
        h.api("POST", "/v1/events", {"source": "s", "type": "e", "correlation_id": "one"})
    h.drain()
    assert states(h) == DONE * 50 + ["skipped:chain"] * 2
