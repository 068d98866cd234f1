import pytest

from tests.support import config, send

pytestmark = pytest.mark.on_both_hosts


def test_emits_take_effect_once_and_only_on_success(app):
    code = (
        "def job(run):\n    run.emit('out', 'e', run.attempt)\n    assert run.event.data and run.attempt == 2"
    )
    h = app(config().replace("sources:\n", "sources:\n  out: {}\n"), code)
    send(h, 1, 0)
    h.advance("1m")
    assert [event["data"] for event in h.api("GET", "/v1/events?source=out").json()["items"]] == [2]


def test_emits_take_effect_at_a_postponement_and_a_repeat_counts_once(app):
    code = """
        def job(run):
            page = run.memory["page"] = run.memory.get("page", 0) + 1
            run.emit("out", "began")
            run.emit("out", f"page {page}")
            if page < 3:
                run.postpone("1m")
    """
    h = app(config().replace("sources:\n", "sources:\n  out: {}\n"), code)
    send(h, 1)

    def emitted():
        return sorted(event["type"] for event in h.api("GET", "/v1/events?source=out").json()["items"])

    h.advance("1m")
    assert emitted() == ["began", "page 1", "page 2"]
    h.advance("1m")
    assert emitted() == ["began", "page 1", "page 2", "page 3"]
