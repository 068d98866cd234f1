"""What the tests of command jobs run them on."""

import json
import textwrap
from typing import ClassVar

SECRET = "a-long-secret-of-the-job"


class Host:
    """Where the job `j` runs. `test_jobs` uses nothing else, so another kind of host can take its place."""

    keys: ClassVar = {}
    """What a job needs in order to run here."""

    def __init__(self, app, folder):
        self._app, self.folder = app, folder

    def deploy(self, script="", job=None, top=None, **trigger):
        """Unless `job` has another command, it runs the script."""
        (path := self.folder / "job.sh").write_text(f"#!/bin/sh\n{textwrap.dedent(script)}\n")
        path.chmod(0o755)
        job = {"command": ["./job.sh"], "connections": ["key"], **self.keys, **(job or {})}
        document = {"sources": {"s": {}}, "jobs": {"j": job}, **(top or {})}
        document["triggers"] = {"t": {"source": "s", "job": "j", **trigger}}
        self.h = self._app(json.dumps(document), secrets={"key": SECRET})
        return self

    def work(self):
        """Makes each attempt that is due."""
        self.h.drain()

    def run(self, data=None):
        assert self.h.send("s", "asked", data).status == 200
        self.work()
        return self.latest()

    def latest(self):
        """In full, with its `state` and its last attempt's `log`."""
        run = self.h.api("GET", f"/v1/runs/{self.h.runs()[-1]['id']}").json()
        state = ":".join(filter(None, (run["status"], run["reason"])))
        return run | {"state": state, "log": run["history"] and run["history"][-1]["log"]}

    def read(self, name):
        """A file that the command wrote in the app's folder."""
        return (self.folder / name).read_text()
