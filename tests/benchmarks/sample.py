"""The app and the events that most sections measure."""

import json
import random
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from runbell import providers
from runbell.dev.invocations import http_event
from runbell.parsing.times import format_time
from runbell.testing import Harness

KB = 1024
SECRET = "a-secret-for-benchmarks"
HOOK = "/hooks/default/orders"
YAML = """
sources:
  orders: {provider: hmac, secret: orders}
jobs:
  fulfil: {handler: "bench_jobs:nothing"}
triggers:
  fulfil-orders: {source: orders, job: fulfil}
"""
CODE = "def nothing(run):\n    pass\n"
_TEXT = """oak walnut linen copper desk lamp shelf kettle blanket mirror basket stool folding narrow woven
brushed garden kitchen travel winter leave parcel behind gate neighbour please ring twice before noon"""
_WORDS = _TEXT.split()


def write_app(folder: Path, yaml: str = YAML, code: str = CODE) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "bench_jobs.py").write_text(code)
    (folder / "runbell.yaml").write_text(yaml)
    return folder / "runbell.yaml"


@contextmanager
def harness(yaml: str = YAML, code: str = CODE) -> Iterator[Harness]:
    with TemporaryDirectory() as folder:
        path = write_app(Path(folder), yaml, code)
        with Harness(path, secrets={"orders": SECRET}) as h:
            yield h


def order(seed: int, size: int = KB) -> bytes:
    """JSON of exactly `size` bytes, as a shop sends it: random ids, amounts, times and a few words."""
    chance = random.Random(seed)

    def code(prefix: str) -> str:
        return f"{prefix}_" + "".join(
            chance.choices("abcdefghijkmnpqrstuvwxyzABCDEFGHJKLMNPQRSTUVWXYZ0123456789", k=20)
        )

    def words(count: int) -> str:
        return " ".join(chance.choices(_WORDS, k=count))

    def dump(value: object) -> bytes:
        return json.dumps(value, separators=(",", ":")).encode()

    body = {
        "id": str(uuid.UUID(int=chance.getrandbits(128))),
        "type": "order.paid",
        "created_at": format_time(1_800_000_000_000 + chance.getrandbits(32)),
        "order": code("ord"),
        "customer": {"id": code("cus"), "email": f"{code('user')[:12]}@example.com", "locale": "en-GB"},
        "payment": {
            "id": code("pay"),
            "method": "card",
            "last4": chance.randint(1000, 9999),
            "currency": "gbp",
        },
        "shipping": {
            "street": f"{chance.randint(1, 300)} {words(2)} Road",
            "postcode": "LS6 2QT",
            "country": "GB",
        },
        "receipt_url": f"https://shop.example.com/receipts/{chance.getrandbits(128):032x}",
        "lines": [],
        "note": "",
    }
    room = size - len(dump(body))
    while True:
        line = {"sku": code("sku"), "title": words(3), "quantity": chance.randint(1, 9)}
        line["unit_amount"] = chance.randint(100, 99_999)
        if (room := room - len(dump(line)) - 1) < 0:
            break
        body["lines"].append(line)
    body["note"] = words(60)[: size - len(dump(body))]
    return dump(body)


def signed(seed: int, size: int = KB, path: str = HOOK) -> dict:
    """API Gateway's event for an order. Runbell and the baseline both accept its signature."""
    body = order(seed, size)
    key = json.loads(body)["id"]
    request = providers.sign({"provider": "hmac"}, SECRET, f"https://runbell.test{HOOK}", body, id=key, now=0)
    _, event = http_event("POST", HOOK, {"host": "runbell.test", **request.headers}, body)
    event["rawPath"] = event["requestContext"]["http"]["path"] = path
    return event
