"""The Runbell that a command is aimed at, and calls to its API."""

import json
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from runbell.cli import options
from runbell.cli.errors import Code, Failure
from runbell.cli.output import Item
from runbell.parsing.times import MINUTE

if TYPE_CHECKING:
    from runbell.cli.account import Account

DEV_URL = "http://127.0.0.1:8080"
_PAGE = 100
_LOAN = 15 * MINUTE


def path(*parts: str) -> str:
    """A path under /v1, whatever the parts hold."""
    if not all(parts):
        raise Failure("A name or id is empty.", Code.USAGE)
    return "/".join(quote(part, safe="", errors="surrogateescape") for part in parts)


def given(**values: Any) -> Item:
    return {name: value for name, value in values.items() if value is not None}


class Target:
    def __init__(self, stack: str | None, workspace: str | None) -> None:
        if stack == "" or workspace == "":  # As from an unset variable: do not aim somewhere else.
            raise Failure("--stack or --workspace is empty.", Code.USAGE)
        self.stack, self.workspace = stack, workspace
        self._loan = ("", 0)

    def command(self, *words: str) -> str:
        """A command line with the same aim, to suggest."""
        aim = given(**{"--stack": self.stack, "--workspace": self.workspace})
        return shlex.join(["runbell", *words, *(word for pair in aim.items() for word in pair)])

    @contextmanager
    def aws(self) -> Iterator["Account"]:
        if self.stack is None:
            raise Failure("This needs --stack NAME and your AWS credentials.", Code.USAGE)
        from runbell.cli.account import explained

        with explained():
            yield self._account

    @cached_property
    def _account(self) -> "Account":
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

    def post(self, path: str, body: Item | None = None) -> Item:
        return self.call("POST", path, body or {})

    def items(self, path: str, **query: Any) -> Iterator[Item]:
        """A whole list, read a page at a time."""
        cursor = None
        while True:
            page = self.get(path, **query, limit=_PAGE, cursor=cursor)
            yield from page["items"]
            if not (cursor := page["next"]):
                return

    def page(self, path: str, limit: int, **query: Any) -> Item:
        """`{items, next}` as the API answers it, but of any length. A limit of 0 means all."""
        items: list[Item] = []
        cursor = None
        while True:
            page = self.get(
                path, **query, limit=min(limit - len(items), _PAGE) if limit else _PAGE, cursor=cursor
            )
            items += page["items"]
            if not (cursor := page["next"]) or 0 < limit <= len(items):
                return page | {"items": items}

    def call(self, method: str, path: str, body: Item | None = None, repeatable: bool = False) -> Item:
        self._check_workspace()
        return self._call(method, path, body, repeatable)

    def _call(self, method: str, path: str, body: Item | None = None, repeatable: bool = False) -> Item:
        from runbell.cli.http import Refusal, request

        url = f"{self.url}/v1/{path}"
        headers = {"authorization": f"Bearer {self._token()}", "content-type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        try:
            answer = json.loads(request(method, url, headers, data, repeatable or method == "GET"))
        except ValueError:
            answer = None
        except Refusal as refusal:
            if refusal.status != 401 or not self.own_token:
                raise
            fix = "Unset it to use your AWS credentials" if self.stack else "It may be mistyped or revoked"
            raise Failure(f"{self.url} does not accept RUNBELL_TOKEN. {fix}.", Code.DENIED) from None
        if not isinstance(answer, dict):
            raise Failure(f"{self.url} did not answer as Runbell does. Check the URL.", Code.UNREACHABLE)
        return answer

    @cached_property
    def own_token(self) -> str:
        token = os.environ.get("RUNBELL_TOKEN", "").strip()
        if not (token.isascii() and token.isprintable()):
            raise Failure("RUNBELL_TOKEN holds a character that no token has.", Code.DENIED)
        return token

    def _token(self) -> str:
        if self.own_token:
            return self.own_token
        if self.stack is None:
            fix = (
                "Set RUNBELL_TOKEN (`runbell dev` prints it), or use --stack NAME with your AWS credentials."
            )
            raise Failure(f"There is no token for {self.url}. {fix}", Code.DENIED)
        if options.now() >= self._loan[1]:
            from runbell.core.store import tokens

            with self.aws() as account:
                token = tokens.lend(account.engine, account.workspace, account.caller, _LOAN)
            self._loan = token, options.now() + _LOAN // 3  # The rest allows for a clock that is behind.
        return self._loan[0]

    def _check_workspace(self) -> None:
        """A token chooses its own workspace, which must not quietly be another than the one named."""
        if self.workspace and self.own_token and (actual := self.me["workspace"]) != self.workspace:
            raise Failure(f"RUNBELL_TOKEN is for the workspace {actual}, not {self.workspace}.", Code.DENIED)

    @cached_property
    def me(self) -> Item:
        return self._call("GET", "me")
