"""The operator's side: /v1, the console and /health."""

from typing import Any

from runbell.api import app


def handler(event: dict[str, Any], context: Any) -> dict[str, Any]:
    path = event["rawPath"]
    if event["requestContext"]["http"]["method"] == "GET" and path.split("/")[1] == "console":
        from runbell import console

        return console.serve(path)
    return app.handle(event, context)
