"""Small words for the tests of proposals and deliveries."""

from datetime import UTC, datetime

from standardwebhooks import Webhook

from tests.support import send

URL = "https://hooks.bank.example/pay/t0ken-in-path?key=t0ken-in-query"
JOB = "def job(run):\n    run.propose('bank', run.event.data)"


def register(h, name="bank", url=URL, **more):
    reply = h.api("POST", "/v1/endpoints", {"name": name, "url": url, **more})
    assert reply.status == 201, reply.text
    return reply.json()


def listed(h, status=None):
    return h.api("GET", "/v1/proposals" + (f"?status={status}" if status else "")).json()["items"]


def propose(h, data=None):
    send(h, data or {"amount": 5})
    h.drain()
    return listed(h)[0]


def read(h, proposal):
    return h.api("GET", f"/v1/proposals/{proposal['id']}").json()


def act(h, proposal, verb, **body):
    return h.api("POST", f"/v1/proposals/{proposal['id']}/{verb}", body)


def approve(h, proposal, **more):
    return act(h, proposal, "approve", payload_hash=proposal["payload_hash"], **more)


def answering(*answers):
    """A receiver that gives these answers in turn, and then the last for ever."""
    left = list(answers)

    def receiver(delivery):
        answer = left.pop(0) if len(left) > 1 else left[0]
        if isinstance(answer, BaseException):
            raise answer
        return answer

    return receiver


def signed_by(delivery, secret):
    """The library's own check reads the wall clock, which the harness does not move."""
    at = datetime.fromtimestamp(int(delivery.headers["webhook-timestamp"]), UTC)
    expected = Webhook(secret).sign(delivery.headers["webhook-id"], at, delivery.body.decode())
    return expected in delivery.headers["webhook-signature"].split(" ")
