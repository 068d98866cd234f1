import pytest

from runbell import providers
from runbell.core.store import secrets, tokens
from tests.support import config

SECRET = "c2VjcmV0c2VjcmV0c2VjcmV0"
HOOK = "provider: github, secret: git-hub"


def test_it_signs_for_every_provider(stack, runbell, monkeypatch):
    sources = "".join(f"  {name}: {{provider: {name}, secret: key}}\n" for name in providers.NAMES)
    h = stack(f"sources:\n{sources}", secrets={"key": SECRET}, token=True)
    monkeypatch.setenv("RUNBELL_SECRET_KEY", SECRET)
    for name in providers.NAMES:
        assert "events" in runbell(f"send {name} --config runbell.yaml --json").json()
    runbell("send twilio")
    assert {each["source"] for each in h.api("GET", "/v1/events").json()["items"]} == set(providers.NAMES)


def test_data_comes_inline_from_a_file_or_from_stdin(stack, runbell, tmp_path):
    h = stack(config(), token=True)
    (tmp_path / "saved.json").write_text('{"é":\r\n2}\r\n', encoding="utf-16")
    assert runbell("send s 1 --type a --id one").out == "Accepted: one\n"
    assert runbell("send s --data 1 --type a --id one").out == "Duplicate: one\n"
    runbell("send s @saved.json")
    runbell("send s -", stdin=b"\xef\xbb\xbf[3]")
    runbell("send s", stdin=b"4")
    runbell("send s 'five words' --content-type text/plain")
    assert "No such file" in runbell("send s @lost.json", code=2).err
    assert "Nothing was sent" in runbell("send s '{a: 1}'", code=2).err
    assert "over the limit" in runbell("send s -", stdin=b" " * 5_000_000, code=2).err
    assert "did you mean 's'" in runbell("send ss", code=5).err
    h.drain()
    assert [run["result"] for run in h.runs()] == [1, {"é": 2}, [3], 4, "five words"]


def test_a_webhook_needs_only_its_secret_and_an_internal_source_only_emit(stack, runbell, monkeypatch):
    h = stack(
        config(source=HOOK).replace("jobs:\n", "  own: {}\njobs:\n"), secrets={"git-hub": "right"}, token=True
    )
    monkeypatch.delenv("RUNBELL_TOKEN")
    assert "Set RUNBELL_SECRET_GIT_HUB" in runbell("send s", code=4).err
    monkeypatch.setenv("RUNBELL_SECRET_GIT_HUB", "wrong")
    assert "signed with RUNBELL_SECRET_GIT_HUB" in runbell("send s", code=4).err
    monkeypatch.setenv("RUNBELL_SECRET_GIT_HUB", "right")
    runbell("send s --type issues.opened")
    assert "read from its data" in runbell("send s --entity 7", code=2).err
    monkeypatch.setenv("RUNBELL_TOKEN", tokens.create(h.engine, "default", "sender", ["emit"]))
    runbell("send own --type made")
    assert [each["type"] for each in h.api("GET", "/v1/events").json()["items"]] == ["made", "issues.opened"]


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (b"a b \n", "a b "),
        (b"x\r\n", "x"),
        (b"1\n2\n\n", "1\n2\n"),
        ("é\r\n".encode("utf-16"), "é"),
        (b"\xef\xbb\xbfx", "x"),
    ],
)
def test_a_secret_loses_only_its_last_newline(stack, runbell, typed, stored):
    h = stack(config())
    runbell("secret set key --stack runbell", stdin=typed)
    assert secrets.read(h.engine, "default", ["key"], age=0) == {"key": stored}


def test_a_secrets_life(stack, runbell, monkeypatch):
    h = stack(config(source=HOOK))
    assert "missing  source s" in runbell("secret list --stack runbell").out
    assert "secret set git-hub --stack runbell" in runbell("send s --stack runbell", code=1).err
    for line in ("git-hub Hunter2", "git-hub=Hunter2", "git-hub"):
        assert "Hunter2" not in runbell(f"secret set {line} --stack runbell", code=2).err
    assert "4,096" in runbell("secret set git-hub --stack runbell", stdin=b"x" * 4097, code=2).err
    assert "RUNBELL_SECRET_GIT_HUB" in runbell("secret set git-hub", stdin=b"x", code=2).err
    monkeypatch.setattr("typer._click.termui.hidden_prompt_func", lambda _: "Hunter2")
    runbell("secret set git-hub --stack runbell", terminal=True)
    listed = runbell("secret list --stack runbell --json")
    assert listed.json()["items"][0]["set"]
    assert "Hunter2" not in listed.out
    runbell("send s --stack runbell")
    assert len(h.runs()) == 1
    runbell("secret delete git-hub --stack runbell")
    runbell("secret delete git-hub --stack runbell", code=5)
