"""Follows docs/tutorial.md up to its deploy, in a real shell beside a real `runbell dev`."""

import os
import subprocess
import sysconfig
import time
from contextlib import ExitStack

import pytest

from runbell.dev.emulator import without_aws
from tests.manual.tutorial import LOCAL, Reader, blocks


class Terminals:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.exports = folder, stack, ""
        self.log, self.read = folder / "dev.log", 0
        environ = {name: value for name, value in without_aws(os.environ).items() if "RUNBELL_" not in name}
        path = f"{sysconfig.get_path('scripts')}:{environ['PATH']}"
        self.environ = environ | {"PATH": path, "COLUMNS": "200", "NO_PROXY": "127.0.0.1"}

    def run(self, command):
        done = subprocess.run(
            ["sh", "-c", self.exports + command],
            cwd=self.folder,
            env=self.environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, f"$ {command}\n{done.stdout}"
        if command.startswith("cd "):
            self.folder /= command.removeprefix("cd ")
        elif command.startswith("export "):
            self.exports += f"{command}\n"
        return done.stdout

    def start(self, command):
        """On a free port, since a developer may be using the usual one."""
        with self.log.open("w") as log:
            words = [*command.split(), "--port", "0"]
            dev = subprocess.Popen(words, cwd=self.folder, env=self.environ, stdout=log, stderr=log)
        self.stack.callback(dev.wait, 30)
        self.stack.callback(dev.terminate)

    def save(self, name, text):
        self.read = len(self.log.read_text())  # So that an earlier reload does not count for this one.
        (self.folder / name).write_text(text)

    def logged(self):
        return self.log.read_text()[self.read :]


def expect(reader, shown, look, seconds=60):
    deadline = time.monotonic() + seconds
    while not reader.sees(shown, printed := look()):
        assert time.monotonic() < deadline, f"The page shows:\n{shown}\nBut this was printed:\n{printed}"
        time.sleep(0.2)


@pytest.mark.faults
def test_each_command_prints_what_the_page_shows(tmp_path):
    with ExitStack() as stack:
        reader, terminals = Reader(), Terminals(tmp_path, stack)
        for block in blocks(LOCAL):
            if block.kind == "file":
                terminals.save(block.text, block.shown)
            elif block.kind == "log":
                expect(reader, block.shown, terminals.logged)
            elif block.text == "runbell dev":
                terminals.start(block.text)
                expect(reader, f"{block.shown}...\n", terminals.logged)
            else:
                command = reader.types(block.text)
                expect(reader, block.shown, lambda c=command: terminals.run(c), 60 if block.only_looks else 0)
        assert "extended" in terminals.run("runbell runs --trigger follow-trials --json")


def test_only_ids_times_and_spacing_may_differ_from_the_page():
    reader, shown, mine = Reader(), "0123456789abcdef0123", "f" * 20
    assert reader.sees(f"RUN MADE\n{shown}_t 5s ago\n...", f"RUN    MADE\n{mine}_t  1s20ms ago\nmore\n")
    assert reader.types(f"runbell runs {shown}_t") == f"runbell runs {mine}_t"
    assert reader.sees(f"{shown}_t dead", f"{mine}_t dead")
    for printed in (f"{'e' * 20}_t dead", f"{mine}_t succeeded", f"{mine}_t dead\nmore", ""):
        assert not reader.sees(f"{shown}_t dead", printed)
