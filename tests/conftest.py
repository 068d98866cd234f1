import gc
import logging
import textwrap
from contextlib import ExitStack, nullcontext
from pathlib import Path

import pytest
from hypothesis import settings

from runbell.testing import Harness
from tests import shortcuts
from tests.support import on_runners

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

PLAIN = ("test_shortcuts.py", "handlers", "formats", "benchmarks", "deploy")
"""These reach moto as a user's tests do. So does a test that is marked `plain`."""


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks everything that was imported.


@pytest.fixture(autouse=True)
def _shortcuts(request):
    plain = request.path.relative_to(Path(__file__).parent).parts[0] in PLAIN
    with nullcontext() if plain or request.node.get_closest_marker("plain") else shortcuts.taken():
        yield


@pytest.fixture
def failures():
    """What the engine logged as a failure of its own. A test that causes some clears the list."""
    seen = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = lambda record: seen.append(record.getMessage().replace("\\n", "\n"))
    logging.getLogger("runbell").addHandler(handler)
    yield seen
    logging.getLogger("runbell").removeHandler(handler)
    assert not seen, seen[0]


def pytest_generate_tests(metafunc):
    if "runs_on" in metafunc.fixturenames and (
        both := metafunc.definition.get_closest_marker("on_both_hosts")
    ):
        marks = [] if both.kwargs.get("quick") else [pytest.mark.faults]
        if not metafunc.definition.get_closest_marker("on_lambda"):
            metafunc.parametrize("runs_on", ["lambda", pytest.param("runner", marks=marks)], indirect=True)


@pytest.fixture
def runs_on(request):
    """Where jobs run. In a test that is marked `on_both_hosts`, the second time each is given a runner."""
    chosen = getattr(request, "param", "lambda")
    with on_runners() if chosen == "runner" else nullcontext():
        yield chosen


@pytest.fixture
def app(tmp_path, failures, runs_on):
    """`app(yaml, code, **options)` writes runbell.yaml and jobs.py, and answers a running harness."""
    with ExitStack() as stack:

        def start(yaml, code="def job(run):\n    return run.event.data", **options):
            (tmp_path / "runbell.yaml").write_text(textwrap.dedent(yaml))
            (tmp_path / "jobs.py").write_text(textwrap.dedent(code))
            return stack.enter_context(Harness(tmp_path / "runbell.yaml", **options))

        yield start
