import os
import time
from pathlib import Path

from runbell import Fail


def ship(run):
    order = run.event.data["order"]
    if not Path(os.environ["MENDED"]).exists():
        if order % 40 == 0:
            raise KeyError("address")
        raise ConnectionError(f"the carrier answered 503 for order {order}")
    return {"shipped": order}


def echo(run):
    data = run.event.data or {}
    run.log.info("heard %s", data.get("text"))
    if "fail" in data:
        raise Fail(data["fail"])
    if "later" in data:
        run.postpone("1h")
    if "then" in data:
        run.emit("follow-ups", "follow-up", data["then"])
    run.spend(cost_usd=data.get("cost", 0))
    return data


def login(run):
    run.spend(cost_usd=0.02)
    run.memory["session"] = {"token": run.secret("partner"), "uses": 1}
    if run.event.data.get("broken") == run.trigger:
        raise Fail("no such account")
    return {"paid": True}


def unreachable(poll):
    raise ConnectionError("the ledger is down")


def chore(run):
    """Fails as its event says, once the file that it names is gone."""
    data = run.event.data
    while "hold" in data and Path(data["hold"]).exists():
        time.sleep(0.05)
    if "fail" in data:
        print(data["fail"])
        raise ValueError(data["fail"])


def pay(run):
    run.propose("bank", run.event.data)


def refund(run):
    def hang_up():
        raise TimeoutError("the bank did not answer")

    return run.once(run.event.data["key"], hang_up)


def errand(run):
    """Makes the durable calls that its event lists, each as a kind, a name and its arguments."""
    given = None
    for kind, name, arguments in run.event.data:
        if kind == "step":
            given = run.step(name, lambda value: value, arguments)
        else:
            given = getattr(run, kind)(name, **arguments)
    return getattr(given, "value", None)
