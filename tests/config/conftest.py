import pytest

from runbell.config import loader
from runbell.config.problems import ConfigError


@pytest.fixture
def load(tmp_path):
    """Loads text or bytes as the runbell.yaml of a small app."""
    (tmp_path / "jobs.py").write_text(
        "raise SystemExit('imported')\ndef review(run): ...\ndef items(poll): ...\n"
    )
    (tmp_path / "spec.md").write_text("Review it.\nDone when it is reviewed.\n")

    def load(content, environ=None):
        path = tmp_path / "runbell.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return loader.load(path, environ=environ or {})

    return load


@pytest.fixture
def problems(load):
    def problems(content, **options):
        with pytest.raises(ConfigError) as caught:
            load(content, **options)
        return caught.value.problems

    return problems
