"""Cuts botocore's data down to what a function calls. Reading it is much of a cold start."""

import gzip
import json
import re
import shutil
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from runbell.parsing import bodies
from runbell.project.app import ProjectError

_UNDER_ANOTHER_NAME = {
    "dynamodb:TransactGetItems": "dynamodb:GetItem",
    "dynamodb:TransactWriteItems": "dynamodb:PutItem",
    "sqs:ChangeMessageVisibilityBatch": "sqs:ChangeMessageVisibility",
    "sqs:DeleteMessageBatch": "sqs:DeleteMessage",
    "sqs:SendMessageBatch": "sqs:SendMessage",
}
"""The operations that have no IAM action of their own."""
AMAZON_ROOTS = "amazon-roots.pem"
_AMAZONS = re.compile(
    r"^# Subject: CN=(?:Amazon|Starfield Services) Root .*?END CERTIFICATE-----\n", re.M | re.S
)
"""The five roots of Amazon Trust Services, which bought one of them from Starfield."""


def write_amazon_roots(artifact: Path) -> None:
    """For `AWS_CA_BUNDLE`, as each new connection parses every root that it trusts."""
    roots = _AMAZONS.findall((artifact / "botocore/cacert.pem").read_text(encoding="utf-8"))
    if not any("CN=Amazon Root CA 1 " in each for each in roots):
        raise ProjectError("Amazon's roots were not found in this botocore's cacert.pem.")
    (artifact / AMAZON_ROOTS).write_text("".join(roots), encoding="utf-8")


def keep_services(data: Path, services: Collection[str]) -> None:
    """Remove every other service, from the models and from the table of endpoints."""
    for folder in data.iterdir():
        if folder.is_dir() and folder.name not in services:
            shutil.rmtree(folder)
    endpoints = _take(data / "endpoints.json")
    for partition in endpoints["partitions"]:
        partition["services"] = {name: v for name, v in partition["services"].items() if name in services}
    _write(data / "endpoints.json", endpoints)


def strip_models(data: Path, services: Collection[str]) -> None:
    """Store these services' models uncompressed and without their documentation."""
    for service in services:
        latest = max((data / service).iterdir())
        model = _take(latest / "service-2.json")
        model.pop("documentation", None)
        for described in (*model["operations"].values(), *model["shapes"].values()):
            for part in (described, *described.get("members", {}).values()):
                part.pop("documentation", None)
        _write(latest / "service-2.json", model)
        rules = latest / "endpoint-rule-set-1.json"
        _write(rules, _take(rules))
        (latest / "examples-1.json").unlink(missing_ok=True)


def keep_operations(data: Path, services: Collection[str], actions: Collection[str]) -> None:
    """Remove each operation that none of these IAM actions allows, and the shapes that only they use."""
    for service in services:
        path = max((data / service).iterdir()) / "service-2.json"
        model = _take(path)
        model["operations"] = {
            name: v for name, v in model["operations"].items() if _allowed(f"{service}:{name}", actions)
        }
        shapes: dict[str, Any] = {}
        _gather(model["operations"], model["shapes"], shapes)
        _write(path, model | {"shapes": shapes})


def _allowed(operation: str, actions: Collection[str]) -> bool:
    needed = _UNDER_ANOTHER_NAME.get(operation, operation)
    return any(fnmatchcase(needed, action) for action in actions)


def _gather(part: Any, every: dict[str, Any], used: dict[str, Any]) -> None:
    if isinstance(part, dict):
        if isinstance(name := part.get("shape"), str) and name not in used:
            used[name] = every[name]
            _gather(every[name], every, used)
        part = list(part.values())
    for each in part if isinstance(part, list) else ():
        _gather(each, every, used)


def _take(path: Path) -> Any:
    """Read and remove a data file, which botocore ships either plain or gzipped."""
    [found] = path.parent.glob(path.name + "*")
    raw = found.read_bytes()
    found.unlink()
    return json.loads(gzip.decompress(raw) if found.suffix == ".gz" else raw)


def _write(path: Path, value: Any) -> None:
    path.write_bytes(bodies.encode(value))
