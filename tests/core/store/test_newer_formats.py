import pytest

from runbell.aws.table import FORMAT, NewerFormat
from runbell.aws.writes import MARKED, Delete, Put, Update, encode_item
from runbell.core.store import run_items
from tests.faults.promises import stored
from tests.support import config, replay, send, states


def store(h, item, format):
    h.engine.clients("dynamodb").put_item(
        TableName=h.engine.table.name, Item=encode_item(item | {"v": format})
    )


def test_an_item_of_a_newer_format_is_left_as_it_is_for_the_code_that_knows_it(app):
    h = app(config())
    send(h, 1)
    at = run_items.run_key("default", h.runs()[0]["id"])
    store(h, h.engine.table.get(at), FORMAT + 1)
    newer = h.engine.table.get(at)
    for write in (Put(at, {}), Update(at, {"rev": 9}), Delete(at)):
        with pytest.raises(NewerFormat):
            h.engine.table.attempt(write)
    h.deliver("runs")
    h.advance("2m", outage=True)
    h.invoke("tick")
    assert h.engine.table.get(at) == newer
    store(h, newer, MARKED)
    h.advance("1m")
    assert states(h) == ["succeeded"]


def test_only_runs_that_earlier_code_would_harm_are_kept_from_it(app):
    code = """
        def job(run):
            if run.event.data == "maps":
                run.map("m", "q", ["case"])
            if run.event.data in ("steps", "fails"):
                run.step("s", int)
            assert run.event.data != "fails"
    """
    yaml = config("retry: {attempts: 1}").replace("sources:\n", "sources:\n  q: {queue: {}}\n")
    h = app(f"{yaml}  c: {{source: q, job: j}}\n", code)
    send(h, "plain", "steps", "fails", "maps")
    h.drain()
    replay(h, 2)
    marked = [item["sk"] for item in stored(h, None) if item["v"] != MARKED]
    assert sorted(marked) == [run["id"] for run in h.runs()[2:]] and len(marked) == 4
