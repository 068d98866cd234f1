"""What Lambda hands a handler: the context, and the events of API Gateway and SQS."""

import base64
import re
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, unquote

from runbell.project.template import resources

Event = dict[str, Any]

_TEXT = re.compile(r"\s*(text/|application/(json|xml|javascript)\s*(;|$))", re.IGNORECASE)


class Context:
    """As much of Lambda's as the handlers read. Jobs never see it."""

    def __init__(self, function: str, seconds: float) -> None:
        self.function_name = function
        self._deadline = time.monotonic() + seconds

    def get_remaining_time_in_millis(self) -> int:
        return max(0, int((self._deadline - time.monotonic()) * 1000))


def sqs_event(messages: Iterable[Mapping[str, Any]]) -> Event:
    """From the messages of a `ReceiveMessage` reply."""
    records = [
        {
            "messageId": message["MessageId"],
            "receiptHandle": message["ReceiptHandle"],
            "body": message["Body"],
            "attributes": message.get("Attributes", {}),
            "messageAttributes": {},
            "eventSource": "aws:sqs",
        }
        for message in messages
    ]
    return {"Records": records}


def http_event(method: str, target: str, headers: Mapping[str, str], body: bytes) -> tuple[str, Event] | None:
    """The function that the template routes this request to, and its payload in format 2.0."""
    path, _, query = target.partition("?")
    for route in resources("AWS::ApiGatewayV2::Route").values():
        verb, pattern = route["RouteKey"].split()
        pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", pattern.replace("{proxy+}", "(?P<proxy>.+)"))
        if verb in ("ANY", method) and (matched := re.fullmatch(pattern, path)):
            break
    else:
        return None
    lowered = {name.lower(): value for name, value in headers.items()}
    cookies = lowered.pop("cookie", "")
    parameters = parse_qs(query, keep_blank_values=True)
    optional = {
        "cookies": [cookie.strip() for cookie in cookies.split(";") if cookie.strip()],
        "queryStringParameters": {name: ",".join(values) for name, values in parameters.items()},
        "pathParameters": {name: unquote(value) for name, value in matched.groupdict().items()},
    }
    event = {
        "version": "2.0",
        "routeKey": route["RouteKey"],
        "rawPath": path,
        "rawQueryString": query,
        "headers": lowered,
        "requestContext": _request_context(route["RouteKey"], method, path, lowered),
        **{name: value for name, value in optional.items() if value},
        **_body(body, lowered.get("content-type", "")),
    }
    return route["Target"]["Fn::Sub"].split("${")[1].removesuffix("Integration}").lower(), event


def _request_context(route: str, method: str, path: str, headers: Mapping[str, str]) -> Event:
    return {
        "accountId": "000000000000",
        "apiId": "local",
        "domainName": headers.get("host", ""),
        "http": {
            "method": method,
            "path": unquote(path),
            "protocol": "HTTP/1.1",
            "sourceIp": "127.0.0.1",
            "userAgent": headers.get("user-agent", ""),
        },
        "requestId": uuid.uuid4().hex,
        "routeKey": route,
        "stage": "$default",
        "timeEpoch": time.time_ns() // 1_000_000,
    }


def _body(body: bytes, content_type: str) -> Event:
    if not body:
        return {"isBase64Encoded": False}
    if _TEXT.match(content_type):
        with suppress(UnicodeDecodeError):
            return {"body": body.decode(), "isBase64Encoded": False}
    return {"body": base64.b64encode(body).decode(), "isBase64Encoded": True}
