"""`.env`, as people save it."""

import os

import pytest

from runbell.cli import http
from runbell.project import dotenv
from tests.support import config

TEXT = """# Local settings
export GREETING="héllo there"  # a remark

PRICE='$5 # each'
SPACED = padded
KEY="line one
line two"
URL=postgres://u:p%40ss@${HOST}/db?a=b#c
EMPTY=
BARE
"""
READ = {
    "GREETING": "héllo there",
    "PRICE": "$5 # each",
    "SPACED": "padded",
    "KEY": "line one\nline two",
    "URL": "postgres://u:p%40ss@real/db?a=b#c",
    "EMPTY": "",
}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "runbell.yaml").write_text("sources:\n  ${FROM}: {}\n")
    return tmp_path / ".env"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_is_read_however_it_was_saved(file, monkeypatch, encoding, newline):
    monkeypatch.setenv("HOST", "real")
    file.write_text("HOST=saved\n" + TEXT, encoding, newline=newline)
    assert dotenv.read(file.with_name("runbell.yaml")) == READ | {"HOST": "saved"}


def test_a_real_variable_wins_and_none_is_left_set(runbell, file, monkeypatch):
    def sources():
        return runbell("validate --json").json()["workspaces"]["default"]["sources"]

    file.write_text("FROM=saved")
    assert sources() == ["saved"]
    assert "FROM" not in os.environ
    monkeypatch.setenv("FROM", "real")
    assert sources() == ["real"]


@pytest.mark.parametrize(
    "line", [b'A="hunter2', b"A: hunter2", b"A=hunter2\0", b"A=hunter2\xe9", b"set A=hunter2"]
)
@pytest.mark.parametrize("command", ["validate", "dev --port 0"])
def test_a_bad_line_is_named_and_not_shown(runbell, file, command, line):
    file.write_bytes(b"FROM=saved\n\n" + line + b"\n")
    said = runbell(command, code=1).err
    assert ".env:3:" in said and "hunter2" not in said


def test_a_virtual_environment_of_that_name_is_no_file(file):
    file.mkdir()
    assert dotenv.read(file.with_name("runbell.yaml")) == {}


def test_send_signs_with_its_secret_and_is_not_aimed_by_it(runbell, stack, tmp_path, closed_port):
    text = config(source="provider: token, secret: hook")
    h = stack(text, token=True, secrets={"hook": "local-secret"})
    (tmp_path / "runbell.yaml").write_text(text)
    (tmp_path / ".env").write_text(f"RUNBELL_SECRET_HOOK=local-secret\nRUNBELL_URL={closed_port}\n")
    assert "Accepted" in runbell("send s {}").out
    assert len(h.runs()) == 1
    assert "RUNBELL_URL" not in dotenv.read(tmp_path / "runbell.yaml")


def test_send_takes_no_proxy_from_it(runbell, stack, tmp_path, monkeypatch):
    def request(*words):
        proxies.append(os.environ.get("HTTPS_PROXY"))
        return real(*words)

    text, proxies, real = config(source="provider: token, secret: hook"), [], http.request
    stack(text, token=True, secrets={"hook": "local-secret"})
    (tmp_path / "runbell.yaml").write_text(text)
    (tmp_path / ".env").write_text("RUNBELL_SECRET_HOOK=local-secret\nHTTPS_PROXY=http://127.0.0.1:9\n")
    monkeypatch.delenv("HTTPS_PROXY", raising=False)
    monkeypatch.setattr(http, "request", request)
    assert "Accepted" in runbell("send s {}").out
    assert set(proxies) == {None}
