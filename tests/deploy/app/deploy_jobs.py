from runbell import Fail


def measure(run):
    run.memory["seen"] = run.once(run.id, len, run.event.data["text"])
    run.emit("follow-ups", "measured", {})
    return {"length": run.memory["seen"], "secret": len(run.secret("orders"))}


def follow(run):
    return run.event.data


def fail(run):
    raise Fail("as asked")


def ask(run):
    run.escalate("Is this right?", to="grace@example.com")


def listing(poll):
    return [{"id": "1", "data": {"listed": True}}]


def flaky(run):
    if run.attempt == 1:
        raise ConnectionError("try again")
    return run.attempt


def charge(run):
    print("charging", run.event.data["key"])
    return run.once(run.event.data["key"], _cut_off)


def _cut_off():
    raise TimeoutError("the bank did not answer")


def whoami(run):
    return run.aws.client("sts").get_caller_identity()["Arn"]


def pay(run):
    run.propose("bank", {"amount": 5})
