"""Follows the deploy of docs/tutorial.md, with the app that its earlier sections leave."""

import shlex
import shutil
import sys

import pytest

from tests.cli.conftest import runbell  # noqa: F401
from tests.deploy.conftest import ROOT, SAM, Project, shell
from tests.deploy.deployed import Deployed
from tests.dev.client import eventually
from tests.manual.tutorial import DEPLOY, LOCAL, Reader, blocks

pytestmark = pytest.mark.deploy
OUR_SAM = (f"SAM={SAM}", "-o", str(SAM))


class ByMake(Deployed):
    """A stack that `make deploy` has made."""

    def __init__(self, account, name):
        self.account, self.name, self.outputs = account, name, account.outputs(name)


def test_the_tutorials_app_is_deployed_and_takes_a_webhook(account, runbell, tmp_path, monkeypatch):  # noqa: F811
    app, reader = tmp_path / "my-app", Reader()
    shell(sys.executable, "-m", "runbell", "init", app, "--source", ROOT)
    for block in blocks(LOCAL):
        if block.kind == "file":
            (app / block.text).write_text(block.shown)
        elif block.text.endswith(".env"):
            shell("sh", "-c", block.text, cwd=app)
    monkeypatch.chdir(app)
    monkeypatch.setenv("COLUMNS", "200")
    test, deploy, *commands = blocks(DEPLOY)
    assert reader.sees(test.shown, shell(*shlex.split(test.text), cwd=app))

    # The emulator cannot run what is built for Lambda, so the build is made first and then adapted.
    shell("make", "build", *OUR_SAM, cwd=app)
    built = app / ".aws-sam/build"
    runnable = Project(tmp_path, app / "examples", built).runnable
    shutil.rmtree(built)
    runnable.rename(built)
    aimed = account.emulator.variables | {"SAM_CLI_POLL_DELAY": "0.5"}
    said = shell(*shlex.split(deploy.text), *OUR_SAM, "-o", "build", cwd=app, **aimed)
    assert reader.sees(f"{deploy.shown}...\n", said)

    stack = ByMake(account, "runbell-my-app")
    assert stack.subscribers() == {"on-call@example.com"}

    def prints_as_shown(block):
        ran = runbell(block.text, stdin=b"not-the-secret-in-dotenv")
        print(ran.out, ran.err)
        return reader.sees(block.shown, ran.out)

    with stack.aimed_at():
        for block in commands:
            eventually(lambda b=block: prints_as_shown(b), 60 if block.only_looks else 0)
        assert "/hooks/default/signups" in runbell(commands[-1].text).out
    assert stack.failures() == []
