"""`runbell mcp`. The SDK is slow to load, so nothing here imports it until the command runs."""

from runbell.cli.output import Output
from runbell.cli.target import Target


def mcp(out: Output, target: Target) -> None:
    """Serve the API to your own assistant, by MCP on stdio."""
    from runbell.cli.mcp.server import serve

    serve(target)
