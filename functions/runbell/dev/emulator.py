"""ministack on loopback, and the environment that reaches it and nothing else."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

LOOPBACK = "127.0.0.1"
REGION = "us-east-1"
NO_ACCOUNT = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_REGION": REGION,
    "AWS_DEFAULT_REGION": REGION,
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
}
"""Added to `without_aws`, these leave an SDK no way to find the user's own account."""
_START_SECONDS = 60


class Emulator:
    """Starts at once, in the background. `settings` are ministack's own variables."""

    def __init__(
        self, scratch: Path, own_group: bool = False, module: str = "ministack", **settings: str
    ) -> None:
        with socket.create_server((LOOPBACK, 0)) as free:
            self.port: int = free.getsockname()[1]
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.variables = NO_ACCOUNT | {"AWS_ENDPOINT_URL": self.url}
        self.log = scratch / "emulator.log"
        # Built from nothing: a user's own ministack settings could persist state or open other ports.
        environ = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ} | {
            "BIND_HOST": LOOPBACK,
            "GATEWAY_PORT": str(self.port),
            "IOT_MTLS_ENABLED": "0",
            "SFTP_ENABLED": "0",
            "LAMBDA_EXECUTOR": "local",
            "DOCKER_HOST": f"unix://{scratch}/no-docker",
            "AWS_EC2_METADATA_DISABLED": "true",
            "LOG_LEVEL": "WARNING",
            "TMPDIR": str(scratch),
        }
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", module],
                env=environ | settings,
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=own_group,
            )

    def wait(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((LOOPBACK, self.port)) == 0:
                    return
            time.sleep(0.02)
        raise RuntimeError(f"The emulator did not start:\n{self.log.read_text()[-2000:]}")


def without_aws(environ: Mapping[str, str]) -> dict[str, str]:
    """`environ` less every credential, profile and endpoint of AWS, and with no proxy for loopback."""
    kept = {name: value for name, value in environ.items() if not name.startswith("AWS_")}
    direct = ",".join(filter(None, (kept.get("no_proxy") or kept.get("NO_PROXY"), LOOPBACK, "localhost")))
    return kept if direct.startswith("*,") else kept | {"no_proxy": direct, "NO_PROXY": direct}
