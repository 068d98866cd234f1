"""One local stack and one Chromium for all the browser tests."""

import json
import os
import shutil
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import urllib3

from runbell.aws.clients import Clients
from runbell.core.store import tokens
from runbell.core.store.engine import Engine
from runbell.dev.stack import Stack

PATIENCE = 240
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
COMPLETION = {
    "id": "1",
    "object": "chat.completion",
    "created": 1,
    "model": "small",
    "choices": [
        {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "On Tuesday."}}
    ],
    "usage": {"prompt_tokens": 900, "completion_tokens": 20, "total_tokens": 920},
}


class Peer(BaseHTTPRequestHandler):
    """The bank that deliveries go to, and the agent's model."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/bank":
            self.server.deliveries.append(body)
        reply = json.dumps(COMPLETION).encode()
        self.send_response(self.server.status if self.path == "/bank" else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


class Shop:
    def __init__(self, stack, bank, mended):
        self.stack, self.bank, self.mended = stack, bank, mended

    def api(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.stack.token}"}
        reply = urllib3.request(method, f"{self.stack.url}/v1{path}", json=body, headers=headers, timeout=60)
        assert reply.status < 300, reply.data
        return reply.json()

    def send(self, source, data, type="e"):
        return self.api("POST", "/events", {"source": source, "type": type, "data": data})["events"][0]["id"]

    def every(self, path):
        page = self.api("GET", f"{path}&limit=100")
        items = page["items"]
        while page["next"]:
            page = self.api("GET", f"{path}&limit=100&cursor={page['next']}")
            items += page["items"]
        return items

    def until(self, find, pause=0.2):
        deadline = time.monotonic() + PATIENCE
        while not (found := find()):
            assert time.monotonic() < deadline, list(self.stack.log)[-10:]
            time.sleep(pause)
        return found

    def run(self, source, data, status, type="e"):
        """Send an event, and answer its run once it has that status."""
        event = self.send(source, data, type)
        return self.until(lambda: self.every(f"/runs?event_id={event}&status={status}"))[0]

    def token(self, name, *scopes, workspace="shop"):
        given = self.stack.variables
        clients = Clients(
            endpoint_url=given["AWS_ENDPOINT_URL"],
            region_name=given["AWS_DEFAULT_REGION"],
            aws_access_key_id=given["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=given["AWS_SECRET_ACCESS_KEY"],
        )
        engine = Engine(given, clients)
        return tokens.create(engine, workspace, name, scopes), lambda: tokens.revoke(engine, workspace, name)


@contextmanager
def open_shop(mended):
    with ThreadingHTTPServer(("127.0.0.1", 0), Peer) as peer:
        peer.deliveries, peer.status = [], 200
        threading.Thread(target=peer.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{peer.server_port}"
        secrets = {
            f"RUNBELL_SECRET_{name.upper()}": f"not-a-real-{name}" for name in ("partner", "model", "backup")
        }
        environ = os.environ | secrets | {"PEER": url, "MENDED": str(mended)}
        with Stack(Path(__file__).parent / "app/runbell.yaml", workers=2, environ=environ) as stack:
            shop = Shop(stack, peer, mended)
            shop.api("POST", "/endpoints", {"name": "bank", "url": f"{url}/bank"})
            yield shop
        peer.shutdown()


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    with open_shop(tmp_path_factory.mktemp("console") / "mended") as shop:
        yield shop


@pytest.fixture(scope="session")
def chromium():
    with open_chromium() as browser:
        yield browser


@contextmanager
def open_chromium():
    from playwright.sync_api import expect, sync_playwright

    program = shutil.which("chromium")
    assert program, "The browser tests need chromium on PATH."
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(shop, chromium):
    """`visit(place)` answers a page that is signed in. A script error, a breach of the policy or a request
    to anywhere else fails the test."""
    faults = []

    def heard(said):
        # Chromium reports the policy's violations here, and also each refusal by the API.
        if said.type == "error" and not said.text.startswith("Failed to load resource"):
            faults.append(said.text)

    def requested(request):
        if not request.url.startswith(f"{shop.stack.url}/"):
            faults.append(request.url)

    def watch(page):
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", heard)
        page.on("request", requested)

    with ExitStack() as cleanup:

        def visit(place="#/", token=shop.stack.token, phone=False, **options):
            context = chromium.new_context(
                **{"locale": "en-GB", "timezone_id": "UTC", **(PHONE if phone else {}), **options}
            )
            cleanup.callback(context.close)
            context.set_default_timeout(60_000)
            context.on("page", watch)
            page = context.new_page()
            if token:
                page.goto(f"{shop.stack.url}/console#token={token}")
                page.get_by_role("button", name="Sign out").wait_for()
            page.goto(f"{shop.stack.url}/console{place}")
            return page

        yield visit
    assert faults == []
