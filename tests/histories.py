"""Days of runs, put straight into the emulator, for the tests and the benchmark of a trigger's activity."""

from runbell.aws.writes import encode_item, key_of, present
from runbell.core.store import due, keys, run_items
from runbell.parsing.times import DAY
from runbell.testing import cloud


def store_day(h, back, count, status="succeeded", reason=None, took=1000, hours=(0, 24), trigger="t"):
    """So many ended runs, evenly over those hours of the day `back` days ago."""
    table, start = cloud.backing(h.engine.table.name), (h.now // DAY - back) * DAY
    first, last = (start + hour * DAY // 24 for hour in hours)
    for n in range(count):
        made = first + (last - first) * n // count
        stamp = keys.floor(made) + f"{h.engine.random.getrandbits(28):07x}"
        event = {"pk": "default#event#_s", "sk": f"{stamp}_s", "retention": 30 * DAY}
        run = run_items.new(h.engine, event, {"name": trigger, "job": "j"}, stamp) | due.CLEAR
        run |= {"status": status, "reason": reason, "created_at": made, "ended_at": made + took}
        run |= {"started_at": None if status == "skipped" else made, "ttl": keys.ttl(made + 30 * DAY)}
        table.put_item(encode_item(present(run | run_items.state_keys(key_of(run), status, reason))))
