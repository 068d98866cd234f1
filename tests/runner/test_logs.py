"""A log that is read while it is written."""

from hypothesis import given
from hypothesis import strategies as st

from runbell.jobs.logs import LONGEST, Log
from runbell.runtime.redactor import Redactor

KEY = "-----BEGIN\nQ1Q2Q3Q4\nQ5Q6Q7Q8-----END"


@given(st.integers(0, len(KEY)), st.sampled_from([0, 10, 131_060, 200_000]))
def test_no_part_of_a_secret_shows_while_it_is_being_printed(cut, before):
    log = Log(Redactor({"key": KEY}))
    log.write("." * before + KEY[:cut])
    assert "Q" not in log.so_far() and len(log.so_far()) <= LONGEST
    log.write(KEY[cut:] + "\ndone\n")
    assert log.so_far() == log.text() and log.text().endswith("[redacted]\ndone\n")
