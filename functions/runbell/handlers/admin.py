"""The operator's side: /v1, the console and /health."""

from typing import Any

from runbell.api import app
from runbell.core.store.engine import current


def handler(event: dict[str, Any], context: Any) -> dict[str, Any]:
    path = event["rawPath"]
    if event["requestContext"]["http"]["method"] == "GET" and path.split("/")[1] == "console":
        from runbell import console

        return console.serve(path)
    reply = app.handle(event, context)
    if path.startswith("/v1/runners/") and current().counts:  # A runner's runs end here.
        from runbell.handlers import batches

        batches.publish_metrics(current())
    return reply
