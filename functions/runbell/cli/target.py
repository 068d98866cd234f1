"""The Runbell that a command is aimed at, and calls to its API."""

import math
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, TypeVar
from urllib.parse import quote, urlencode

from typer import Option

from runbell.cli import options
from runbell.cli.errors import Denied, Unauthorized, Unreachable, UsageError
from runbell.cli.output import Item, skipped
from runbell.parsing import bodies
from runbell.parsing.times import MINUTE

if TYPE_CHECKING:
    from runbell.cli.account import Account

T = TypeVar("T")
DEV_URL = "http://127.0.0.1:8080"
_PAGE = 100
_LOAN = 15 * MINUTE
_STACK = Option(metavar="NAME", help="A deployed stack. Default: RUNBELL_URL, or `runbell dev`.")
_WORKSPACE = Option(metavar="NAME", help="Default: the token's, the only one, or `default`.")


def path(*parts: str) -> str:
    """A path under /v1, whatever the parts hold."""
    if not all(parts):
        raise UsageError("A name or id is empty.")
    if dots := {".", ".."}.intersection(parts):  # `triggers/../pause` would pause the workspace.
        raise UsageError(f"{dots.pop()!r} is not a name or id.")
    return "/".join(quote(part, safe="", errors="surrogateescape") for part in parts)


def given(**values: T | None) -> dict[str, T]:
    return {name: value for name, value in values.items() if value is not None}


@dataclass
class Target:
    stack: Annotated[str | None, _STACK] = None
    workspace: Annotated[str | None, _WORKSPACE] = None

    def __post_init__(self) -> None:
        if "" in (self.stack, self.workspace):  # As from an unset variable: do not aim somewhere else.
            raise UsageError("--stack or --workspace is empty.")
        self._loan = ("", 0)
        self.reads_only = False
        """A token that is borrowed with AWS credentials then has only the `read` scope."""

    def command(self, *words: str) -> str:
        """A command line with the same aim, to suggest."""
        aim = given(**{"--stack": self.stack, "--workspace": self.workspace})
        return shlex.join(["runbell", *words, *(word for pair in aim.items() for word in pair)])

    @contextmanager
    def aws(self) -> Iterator["Account"]:
        if self.stack is None:
            raise UsageError("This needs --stack NAME and your AWS credentials.")
        from runbell.cli.account import explained

        with explained():
            yield self.account

    @cached_property
    def account(self) -> "Account":
        """Use it inside `aws()`, which explains what goes wrong."""
        from runbell.cli.account import Account

        assert self.stack
        return Account(self.stack, self.workspace)

    @cached_property
    def url(self) -> str:
        from runbell.cli.http import base_url

        if self.stack is None:
            return base_url(os.environ.get("RUNBELL_URL") or DEV_URL)
        with self.aws() as account:
            return base_url(account.outputs["Url"])

    def get(self, path: str, **query: Any) -> Item:
        return self.call("GET", f"{path}?{urlencode(given(**query), errors='replace')}".rstrip("?"))

    def post(self, path: str, body: object = None) -> Item:
        return self.call("POST", path, body or {})

    def items(self, path: str, **query: Any) -> Iterator[Item]:
        """A whole list, read a page at a time."""
        return (each for page in self.pages(path, 0, **query) for each in page["items"])

    def page(self, path: str, limit: int, **query: Any) -> Item:
        """`{items, next}` as the API returns it, but of any length. A limit of 0 means all."""
        pages = list(self.pages(path, limit, **query))
        return pages[-1] | {"items": [each for page in pages for each in page["items"]]}

    def pages(self, path: str, limit: int, cursor: str | None = None, **query: Any) -> Iterator[Item]:
        left = limit or math.inf
        while left > 0:
            yield (page := self.get(path, **query, limit=min(left, _PAGE), cursor=cursor))
            cursor = page["next"]
            left = left - len(page["items"]) if cursor else 0

    def call(
        self, method: str, path: str, body: object = None, repeatable: bool = False, key: str = ""
    ) -> Item:
        """A `key` is sent as the `Idempotency-Key`, which makes the request repeatable."""
        # A token chooses its own workspace, which must not quietly be another than the one named.
        if self.workspace and self.own_token and (actual := self.me["workspace"]) != self.workspace:
            raise Denied(f"RUNBELL_TOKEN is for the workspace {actual}, not {self.workspace}.")
        return self._call(method, path, body, repeatable, key)

    def _call(
        self, method: str, path: str, body: object = None, repeatable: bool = False, key: str = ""
    ) -> Item:
        from runbell.cli.http import request

        url = f"{self.url}/v1/{path}"
        headers = {"authorization": f"Bearer {self._token()}", "content-type": "application/json"}
        headers |= {"idempotency-key": key} if key else {}
        data = None if body is None else bodies.encode(body)
        try:
            reply = request(method, url, headers, data, repeatable or bool(key) or method == "GET")
        except Unauthorized:
            if not self.own_token:
                raise
            fix = "Unset it to use your AWS credentials" if self.stack else "It may be mistyped or revoked"
            raise Denied(f"{self.url} does not accept RUNBELL_TOKEN. {fix}.") from None
        with suppress(ValueError):
            skipped.set(int(reply.headers.get("runbell-skipped", 0)))
            if isinstance(document := reply.json(), dict):
                return document
        raise Unreachable(f"{self.url} did not answer as Runbell does. Check the URL.")

    @cached_property
    def own_token(self) -> str:
        token = os.environ.get("RUNBELL_TOKEN", "").strip()
        if not (token.isascii() and token.isprintable()):
            raise Denied("RUNBELL_TOKEN holds a character that no token has.")
        return token

    def _token(self) -> str:
        if self.own_token:
            return self.own_token
        if self.stack is None:
            fix = "Set RUNBELL_TOKEN (`runbell dev` prints it), or use --stack NAME"
            raise Denied(f"There is no token for {self.url}. {fix} with your AWS credentials.")
        if options.now() >= self._loan[1]:
            from runbell.core.store import tokens

            with self.aws() as account:
                scopes = ["read"] if self.reads_only else tokens.SCOPES
                token = tokens.lend(account.engine, account.workspace, account.caller, _LOAN, scopes)
            self._loan = token, options.now() + _LOAN // 3  # The rest allows for a clock that is behind.
        return self._loan[0]

    @cached_property
    def me(self) -> Item:
        return self._call("GET", "me")
