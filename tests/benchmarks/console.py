"""Each page of the console in Chromium, on the browser tests' own app."""

import json
import random
import string
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.benchmarks import sample
from tests.benchmarks.rows import Row, amount
from tests.console.conftest import Shop, open_chromium, open_shop

SMALL = {"each": 3, "steps": 10, "keys": 5, "body": sample.KB, "event": sample.KB}
LARGE = {"each": 100, "steps": 3000, "keys": 200, "body": 16 * sample.KB, "event": 3000 * sample.KB}
"""`each` is how many triggers, causes, questions, proposals and cases are added. `body` is the bytes of their
data and of a memory value. One run has the `steps`, and one the `event`, with a log in proportion."""
PAGES = {
    "Triggers": "triggers",
    "A trigger": "triggers/errands",
    "The form for a trigger": "triggers/new",
    "Runs": "runs",
    "Failures by cause": "runs?status=dead",
    "A run with steps": "runs/{steps}",
    "A run with its event and log": "runs/{event}",
    "Sources": "sources",
    "A source": "sources/notes",
    "Events of an entity": "events?entity=order",
    "Jobs": "jobs",
    "A job's memory": "jobs/chore",
    "Cases": "cases/rows",
    "Approvals": "approvals",
    "Questions": "questions",
    "Runners": "runners",
    "Alerts": "alerts",
}
# A page that is hidden does not refresh itself, which would be counted as part of its first drawing.
_WATCH = """
Object.defineProperty(document, "hidden", { value: true });
const plain = fetch;
window.used = { requests: 0, bytes: 0, open: 0 };
window.fetch = async (...given) => {
  used.requests++, used.open++;
  const reply = await plain(...given);
  const { size } = await reply.clone().blob();
  used.bytes += size, used.open--;
  return reply;
};
"""
_DRAWN = """async (place) => {
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done, 40)));
  if (place) (used.requests = used.bytes = 0), (location.hash = place);
  for (let quiet = 0; quiet < 3; await frame()) {
    quiet = used.open || document.querySelector(".loading") || !document.querySelector("h1") ? 0 : quiet + 1;
  }
  const [problem, title] = ["[role=alert]", "h1"].map((part) => document.querySelector(part)?.textContent);
  return { ...used, problem, title };
}"""


def _fill(shop: Shop, each: int, steps: int, keys: int, body: int, event: int) -> dict[str, str]:
    """Answers the ids of the two runs."""
    chance = random.Random(each)
    for n in range(each):
        data, word = json.loads(sample.order(n, body)), "".join(chance.choices(string.ascii_lowercase, k=6))
        shop.api("POST", "/triggers", {"name": f"made-{word}", "job": "echo", "cron": "0 0 29 2 *"})
        shop.send("notes", {"fail": f"the carrier has no {word}"})
        shop.send("errands", [["ask", "chase", {"question": "Chase this?", "data": data}]])
        shop.send("payments", data)
        shop.api("POST", "/events", {"source": "rows", "type": "e", "entity": "order", "data": data})
    for n in range(keys):
        shop.api("PUT", f"/jobs/chore/memory/order-{n}", {"value": json.loads(sample.order(n, body))})
    orders = [json.loads(sample.order(n)) for n in range(event // sample.KB)]
    log = "\n".join(f"{each['order']} goes to {each['shipping']['street']}" for each in orders)
    runs = {
        "steps": shop.run("errands", [["step", f"step {n}", {"n": n}] for n in range(steps)], "succeeded"),
        "event": shop.run("notes", {"text": log, "orders": orders, "fail": "no stock"}, "dead"),
    }
    shop.until(lambda: not shop.api("GET", "/runs?status=queued&limit=1")["items"])
    return {name: run["id"] for name, run in runs.items()}


def _measure(shop: Shop, browser, ids: dict[str, str]) -> dict[str, dict]:
    page = browser.new_page(locale="en-GB", timezone_id="UTC", reduced_motion="reduce")
    page.add_init_script(_WATCH)
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def spent() -> dict[str, float]:
        metrics = {
            each["name"]: each["value"] * 1000 for each in tools.send("Performance.getMetrics")["metrics"]
        }
        layout = metrics["LayoutDuration"] + metrics["RecalcStyleDuration"]
        return {"cpu": metrics["TaskDuration"], "layout": layout}

    page.goto(f"{shop.stack.url}/console#token={shop.stack.token}")
    used = {"Opening it, at the triggers": page.evaluate(_DRAWN) | spent()}
    for name, place in PAGES.items():
        page.evaluate(_DRAWN, "#/nowhere")
        before, drawn = spent(), page.evaluate(_DRAWN, f"#/{place.format(**ids)}")
        assert not drawn["problem"], (name, drawn)
        assert drawn["requests"], name
        assert drawn["title"] != "Not found", name
        used[name] = drawn | {part: cpu - before[part] for part, cpu in spent().items()}
    page.close()
    return used


def console() -> Iterator[Row]:
    """The console's pages, CPU of the browser's main thread until each is drawn"""

    def parts(used: dict) -> str:
        layout, size = amount(round(used["layout"]), "ms"), amount(round(used["bytes"] / sample.KB), "KB")
        return f"{layout} in layout, requests: {used['requests']}, {size}"

    with (
        TemporaryDirectory() as folder,
        open_shop(Path(folder, "mended")) as shop,
        open_chromium() as browser,
    ):
        small, large = (_measure(shop, browser, _fill(shop, **sizes)) for sizes in (SMALL, LARGE))
    for name, used in small.items():
        note = f"{parts(used)}. On the large: {amount(large[name]['cpu'], 'ms')}, {parts(large[name])}"
        yield Row(name, used["cpu"], "ms", note=note)


SECTIONS = {"console": console}
