"""The official MCP client, with a check of each reply's size and frame."""

import json
import re
import sys
from contextlib import contextmanager
from dataclasses import dataclass

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from runbell.cli.mcp import replies


@dataclass
class Said:
    words: str
    data: object
    size: int

    def argument(self, name):
        found = re.search(rf'{name}="([^"]+)"', self.words)
        return found and found[1]


@contextmanager
def connected(to, **options):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(to, **options)) as client,
    ):

        def call(tool, /, fails=False, **arguments):
            result = portal.call(client.call_tool, tool, arguments)
            [text] = (each.text for each in result.content)
            assert result.is_error == fails, text
            assert len(text.encode()) <= replies.MOST and result.structured_content is None
            *words, warning, opening, data, closing = text.splitlines()
            assert (warning, opening, closing) == (replies.WARNING, "<untrusted>", "</untrusted>")
            assert "<" not in data and data.isprintable()
            return Said(" ".join(words), json.loads(data), len(text.encode()))

        call.tools = portal.call(client.list_tools).tools
        call.version = client.protocol_version
        yield call


def on_stdio(environ, **options):
    """The real command."""
    aim = {name: environ[name] for name in ("RUNBELL_URL", "RUNBELL_TOKEN")}
    command = StdioServerParameters(command=sys.executable, args=["-m", "runbell", "mcp"], env=aim)
    return connected(command, **options)
