"""`runbell runner`, as far as it gets with a wrong start. `tests/runner` has the rest."""

import pytest

from runbell.cli import runners
from runbell.runner.stack import Refusal
from tests.jobs.loopback import Raw, serving


@pytest.mark.parametrize(("text", "words"), [(None, "runbell.yaml"), ("jobs: {}", "runner: box")])
def test_a_mistake_that_needs_a_person_has_the_code_at_which_the_unit_stops(
    runbell, monkeypatch, tmp_path, text, words
):
    monkeypatch.setenv("RUNBELL_TOKEN", "dummy")
    if text:
        (tmp_path / "runbell.yaml").write_text(text)
    assert words in runbell("runner box --config runbell.yaml", code=2).err


def test_an_address_that_serves_no_runners_is_named():
    with serving(lambda request: Raw(404, {})) as (url, _), pytest.raises(Refusal, match="check RUNBELL_URL"):
        runners._call(url, "dummy", "report", {}, 5)
