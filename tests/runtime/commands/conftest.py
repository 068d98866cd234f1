import pytest

from tests.runtime.commands.hosts import Host


@pytest.fixture
def host(app, tmp_path):
    return Host(app, tmp_path)
