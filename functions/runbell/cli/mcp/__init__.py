"""`runbell mcp`. The SDK is slow to load, so nothing here imports it until the command runs."""

import sys

from runbell.cli.output import Output
from runbell.cli.target import Target


def mcp(out: Output, target: Target) -> None:
    """Serve the API to your own assistant, by MCP on stdio."""
    from runbell.cli.mcp.server import serve

    if sys.stdin.isatty():
        out.note("Waiting for an MCP client on stdin. Put this command in its settings.")
    serve(target)
