import json

import pytest

from runbell import providers
from runbell.providers import Rejected, Request

NOW = 1_798_761_600_000
SECONDS = NOW // 1000
SECRET = "whsec_c2VjcmV0LWZvci10ZXN0cy1vbmx5"
URL = "https://runbell.test/hooks/default/source"
BY_TOKEN = {"token", "gitlab", "cloudevents", "msgraph"}


def encode(body):
    return body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()


def request(body=b"", headers=None, *, method="POST", url=URL, content_type="application/json"):
    lowered = {name.lower(): value for name, value in (headers or {}).items()}
    return Request(method, url, {"content-type": content_type} | lowered, encode(body))


def signed(name, body, *, headers=None, secret=SECRET, now=NOW, **options):
    made = providers.sign({"provider": name}, secret, URL, encode(body), now=now, **options)
    made.headers |= headers or {}
    return made


def receive(name, made, *, secrets=(SECRET,), now=NOW, **source):
    return providers.receive({"name": "source", "provider": name, **source}, made, list(secrets), now)


def only(name, made, **options):
    (draft,) = receive(name, made, **options).drafts
    return draft


def refusal(name, made, **options):
    with pytest.raises(Rejected) as caught:
        receive(name, made, **options)
    return caught.value


def altered(name, made):
    """One change to what the provider's authentication covers."""
    if name in BY_TOKEN:
        headers = {key: value.replace(SECRET, SECRET[:-1]) for key, value in made.headers.items()}
        return Request("POST", made.url, headers, made.body.replace(SECRET.encode(), b"other"))
    return Request("POST", made.url, made.headers, made.body + b" ")
