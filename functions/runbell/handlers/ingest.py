"""Webhooks, pings and AWS events. On the sender's clock, it loads no pydantic, YAML, croniter or job code."""

import base64
import json
import re
from typing import Any

from runbell.handlers.loading import uncollected

with uncollected():
    from runbell.core.intake import events, webhooks
    from runbell.core.store.engine import Engine, current
    from runbell.core.store.errors import Refused
    from runbell.core.store.telemetry import log_failure
    from runbell.handlers import Payload
    from runbell.providers import Rejected, Reply, Request

_JSON = {"content-type": "application/json"}


def handler(event: Payload, context: Any) -> Payload:
    engine = current()
    if "rawPath" not in event:  # From a rule. It is retried only if this raises.
        from runbell.core.intake import aws_sources

        return _outcomes(aws_sources.receive(engine, event["workspace"], event["source"], event["event"]))
    try:
        reply = _route(engine, event)
    except (Rejected, Refused) as refusal:
        reply = _error(refusal.status, refusal.code, str(refusal))
    except Exception:
        log_failure("taking in a request")
        reply = _error(503, "unavailable", "the event could not be stored: send it again")
    return {"statusCode": reply.status, "headers": reply.headers, "body": reply.body}


def _route(engine: Engine, event: Payload) -> Reply:
    if event["rawPath"].startswith("/pings/"):
        from runbell.core.checks import pings

        method, query = event["requestContext"]["http"]["method"], event.get("rawQueryString") or ""
        status = pings.receive(engine, method, event["rawPath"], query)
        return Reply(200, _JSON | {"cache-control": "no-store"}, json.dumps({"status": status}))
    path = re.fullmatch(r"/hooks/([^/]+)/([^/]+)/?", event["rawPath"])
    if path is None:
        return _error(404, "not_found", "a webhook's path is /hooks/{workspace}/{source}")
    sender = event["requestContext"]["http"].get("sourceIp")
    reply, accepted = webhooks.receive(engine, path[1], path[2], _request(engine, event), sender)
    return reply or Reply(200, _JSON, json.dumps(_outcomes(accepted)))


def _outcomes(accepted: list[events.Accepted]) -> Payload:
    return {"events": [{"id": each.id, "status": each.status} for each in accepted]}


def _request(engine: Engine, event: Payload) -> Request:
    text, query = event.get("body") or "", event.get("rawQueryString")
    body = base64.b64decode(text) if event.get("isBase64Encoded") else text.encode("utf-8", "surrogatepass")
    base = engine.settings.get("RUNBELL_PUBLIC_URL") or f"https://{event['requestContext']['domainName']}"
    url = base.rstrip("/") + event["rawPath"] + (f"?{query}" if query else "")
    return Request(event["requestContext"]["http"]["method"], url, event.get("headers") or {}, body)


def _error(status: int, code: str, message: str) -> Reply:
    headers = _JSON | ({"retry-after": "5"} if status == 503 else {})
    return Reply(status, headers, json.dumps({"error": {"code": code, "message": message}}))
