"""`runbell send`: an event, signed as its source's sender would sign it."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from runbell.cli import local, options
from runbell.cli.errors import Code, Failure
from runbell.cli.output import Item, Output
from runbell.cli.target import Target, given, path

_DATA = "Inline, @FILE or - for stdin. Default: what is piped in, else {}."


def send(
    out: Output,
    target: Target,
    source: Annotated[str, Argument(metavar="SOURCE")],
    inline: Annotated[str | None, Argument(metavar="DATA", help=_DATA)] = None,
    data: Annotated[
        str | None, Option("--data", "-d", metavar="DATA", help="The same, as an option.")
    ] = None,
    type: Annotated[str | None, Option("--type", metavar="TYPE", help="Such as issues.opened.")] = None,
    id: Annotated[str | None, Option("--id", metavar="ID", help="Makes a repeat a duplicate.")] = None,
    content_type: Annotated[str, Option(metavar="MEDIA")] = "application/json",
    config: options.Config = None,
) -> None:
    """Send an event, signed as its source's sender would."""
    from runbell.parsing import bodies

    if None not in (inline, data):
        raise Failure("Give the data once.", Code.USAGE)
    workspace, definition = _find(out, target, source, config)
    body = _body(data if inline is None else inline)
    try:
        parsed = bodies.read(body, content_type)[1]
    except bodies.BodyError as error:
        raise Failure(
            f"Nothing was sent: {error}. For other data, give --content-type.", Code.USAGE
        ) from None
    if definition["provider"]:
        answer = _sign_and_post(
            target, workspace, definition, body, given(type=type, id=id, content_type=content_type)
        )
    else:
        answer = target.post(
            "events", {"source": source, "type": type or "event", "data": parsed} | given(id=id)
        )
    lines = [f"{each['status'].capitalize()}: {each['id']}" for each in answer["events"] or ()]
    out.result(
        answer,
        lambda: out.block("\n".join(lines) or f"Sent. The reply was {answer.get('reply') or 'empty'}."),
    )


def _body(given: str | None) -> bytes:
    if given is not None:
        return options.read_data(given)
    return (b"" if sys.stdin.isatty() else options.read_data("-")) or b"{}"


def _find(out: Output, target: Target, name: str, config: Path | None) -> tuple[str, Item]:
    """The source and its workspace, as they are running unless a file is named or is all that there is."""
    if target.stack and not config:
        from runbell.core.store import sources

        with target.aws() as account:
            return account.workspace, sources.get(account.engine, account.workspace, name).definition
    if target.own_token and not config:
        listed = _ask(target, name)
        if not listed["provider"]:
            return "", listed
        if listed["provider"] != "hmac":  # Its settings are only in the file.
            return target.me["workspace"], listed
    workspaces = [
        each for each in local.load(out, config).workspaces if target.workspace in (None, each["name"])
    ]
    for workspace in workspaces:
        if name in workspace["sources"]:
            return workspace["name"], workspace["sources"][name]
    raise _unknown(
        name, options.config_path(config), [source for each in workspaces for source in each["sources"]]
    )


def _ask(target: Target, name: str) -> Item:
    from runbell.cli.http import Refusal

    try:
        listed = {each["name"]: each for each in target.items("sources")}
    except Refusal as refusal:
        if refusal.status != 403:
            raise
        return {"provider": None}  # A token that may only emit can still send to any source, unsigned.
    if name not in listed:
        raise _unknown(name, target.url, list(listed))
    return listed[name]


def _unknown(name: str, place: object, names: list[str]) -> Failure:
    from runbell.config.problems import suggest

    return Failure(f"There is no source {name!r} in {place}: {suggest(name, names)}", Code.NOT_FOUND)


def _secret(target: Target, workspace: str, names: list[str]) -> tuple[str, str]:
    """Its value, and where that came from."""
    from runbell.core.store import secrets

    for variable in map(secrets.variable, names):
        if value := os.environ.get(variable):
            return value, variable
    if target.stack is None:
        raise Failure(f"Set {secrets.variable(names[0])} to the secret that the source has.", Code.DENIED)
    with target.aws() as account:
        for name, value in secrets.read(account.engine, workspace, names).items():
            return value, secrets.parameter(account.engine, workspace, name)
    raise Failure(f"The secret {names[0]} is not set. Run: {target.command('secret', 'set', names[0])}")


def _sign_and_post(target: Target, workspace: str, source: Item, body: bytes, labels: Item) -> Item:
    from runbell import providers
    from runbell.cli import http

    url = f"{target.url}/hooks/{path(workspace, source['name'])}"
    secret, place = _secret(target, workspace, source["secrets"])
    try:
        signed = providers.sign(source, secret, url, body, now=options.now(), **labels)
    except ValueError as error:
        raise Failure(f"Nothing was sent: {error}", Code.USAGE) from None
    try:
        reply = http.request(signed.method, signed.url, signed.headers, signed.body)
    except http.Refusal as refusal:
        if refusal.status != 401:
            raise
        raise Failure(f"{refusal}. It was signed with {place}.", Code.DENIED) from None
    with suppress(ValueError, KeyError, TypeError):
        return {"events": json.loads(reply)["events"]}
    return {"events": None, "reply": reply.decode(errors="replace")}  # This sender needs a reply of its own.
