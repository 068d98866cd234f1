import pytest

from runbell.parsing.times import MINUTE, parse_time
from tests.support import config, send, told

OFFICE = "days: mon-fri, hours: 09:00-17:00, timezone: Europe/London"


@pytest.mark.parametrize(
    ("active", "last", "deadline"),
    [
        (OFFICE, "2027-01-08T16:00Z", "2027-01-11T10:00Z"),  # An hour of Friday and one of Monday.
        (OFFICE, "2027-01-09T12:00Z", "2027-01-11T11:00Z"),
        (OFFICE, "2027-01-12T09:30Z", "2027-01-12T11:30Z"),
        (OFFICE, "2027-03-26T16:00Z", "2027-03-29T09:00Z"),  # Summer time begins on the Sunday.
        ("days: [fri], hours: [22, 6]", "2027-01-09T03:00Z", "2027-01-09T05:00Z"),
        ("days: [fri], hours: [22, 6]", "2027-01-09T05:00Z", "2027-01-15T23:00Z"),
    ],
)
def test_only_active_hours_count_as_silence(app, active, last, deadline):
    h = app(config(source=f"heartbeat: {{expect_every: 2h, active: {{{active}}}}}"), now=last)
    send(h, 1)
    h.advance(f"{parse_time(deadline) - MINUTE - h.now}ms")
    assert told(h) == []
    h.advance("1m")
    assert told(h) == ["ALARM silence s"]
    send(h, 2)
    h.advance("1m")
    assert told(h) == ["ALARM silence s", "OK silence s"]
