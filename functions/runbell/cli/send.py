"""`runbell send`: an event, signed as its source's sender would sign it."""

import os
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from runbell.cli import local, options
from runbell.cli.errors import Denied, Failure, Forbidden, NotFound, Unauthorized, UsageError
from runbell.cli.output import Item, Output
from runbell.cli.target import Target, given, path
from runbell.parsing import bodies

_DATA = "Inline, @FILE or - for stdin. Default: what is piped in, else {}."


def send(
    out: Output,
    target: Target,
    source: Annotated[str, Argument(metavar="SOURCE")],
    inline: Annotated[str | None, Argument(metavar="DATA", help=_DATA)] = None,
    data: Annotated[str | None, Option("--data", "-d", metavar="DATA", help="Or as an option.")] = None,
    type: Annotated[str | None, Option("--type", metavar="TYPE", help="Such as issues.opened.")] = None,
    id: Annotated[str | None, Option("--id", metavar="ID", help="Makes a repeat a duplicate.")] = None,
    entity: Annotated[str | None, Option(metavar="ID", help="What it is about, for run.wait.")] = None,
    content_type: Annotated[str, Option(metavar="MEDIA")] = "application/json",
    config: options.Config = None,
) -> None:
    """Send an event, signed as its source's sender would."""
    if None not in (inline, data):
        raise UsageError("Give the data once.")
    workspace, definition = _find(out, target, source, config)
    body = _body(data if inline is None else inline)
    try:
        parsed = bodies.read(body, content_type)[1]
    except bodies.BodyError as error:
        raise UsageError(f"Nothing was sent: {error}. For other data, give --content-type.") from None
    if definition["provider"]:
        if entity is not None:
            raise UsageError("Nothing was sent: a webhook's entity is read from its data, so put it there.")
        labels = given(type=type, id=id, content_type=content_type)
        has_dotenv = target.stack is None and options.find_config(config)  # A stack has secrets of its own.
        with local.in_app(out, config) if has_dotenv else nullcontext():
            secret = _secret(target, workspace, definition["secrets"])
        # Without the file's variables, as its proxy or certificates would send the request elsewhere.
        sent = _sign_and_post(target, workspace, definition, body, *secret, **labels)
    else:
        event = {"source": source, "type": type or "event", "data": parsed}
        sent = target.post("events", event | given(id=id, entity=entity))
    out.result(sent)
    lines = [f"{each['status'].capitalize()}: {each['id']}" for each in sent["events"] or ()]
    out.block("\n".join(lines) or f"Sent. The reply was {sent.get('reply') or 'empty'}.")


def _body(given: str | None) -> bytes:
    if given is not None:
        return options.read_data(given)
    return (b"" if sys.stdin.isatty() else options.read_data("-")) or b"{}"


def _find(out: Output, target: Target, name: str, config: Path | None) -> tuple[str, Item]:
    """The source and its workspace, as they are running unless a file is named or is all that there is."""
    if target.stack and not config:
        from runbell.core.store import sources

        with target.aws() as account:
            return account.workspace, {**sources.named(account.engine, account.workspace, name).definition}
    if target.own_token and not config:
        listed = _ask(target, name)
        if not listed["provider"]:
            return "", listed
        if listed["provider"] != "hmac":  # Its settings are only in the file.
            return target.me["workspace"], listed
    with local.in_app(out, config) as file:
        loaded = local.load(out, file)
    workspaces = [each for each in loaded.workspaces if target.workspace in (None, each["name"])]
    for workspace in workspaces:
        if name in workspace["sources"]:
            return workspace["name"], workspace["sources"][name]
    names = [source for each in workspaces for source in each["sources"]]
    raise _unknown(name, file, names)


def _ask(target: Target, name: str) -> Item:
    try:
        listed = {each["name"]: each for each in target.items("sources")}
    except Forbidden:
        return {"provider": None}  # A token that may only emit can still send to any source, unsigned.
    if name not in listed:
        raise _unknown(name, target.url, list(listed))
    return listed[name]


def _unknown(name: str, place: object, names: list[str]) -> Failure:
    from runbell.config.problems import suggest

    return NotFound(f"There is no source {name!r} in {place}: {suggest(name, names)}")


def _secret(target: Target, workspace: str, names: list[str]) -> tuple[str, str]:
    """Its value, and where that came from."""
    from runbell.core.store import secrets

    for variable in map(secrets.variable, names):
        if value := os.environ.get(variable):
            return value, variable
    if target.stack is None:
        raise Denied(f"Set {secrets.variable(names[0])} to the secret that the source has.")
    with target.aws() as account:
        for name, value in secrets.read(account.engine, workspace, names).items():
            return value, secrets.parameter(account.engine, workspace, name)
    raise Failure(f"The secret {names[0]} is not set. Run: {target.command('secret', 'set', names[0])}")


def _sign_and_post(
    target: Target, workspace: str, source: Item, body: bytes, secret: str, place: str, **labels: str
) -> Item:
    from runbell import providers
    from runbell.cli import http

    url = f"{target.url}/hooks/{path(workspace, source['name'])}"
    try:
        signed = providers.sign(source, secret, url, body, now=options.now(), **labels)
        reply = http.request(signed.method, signed.url, signed.headers, signed.body)
    except ValueError as error:  # The sender, or a header, cannot carry this type or id.
        raise UsageError(f"Nothing was sent: {error}") from None
    except Unauthorized as refusal:
        raise Denied(f"{refusal}. It was signed with {place}.") from None
    with suppress(ValueError, KeyError, TypeError):
        return {"events": reply.json()["events"]}
    return {"events": None, "reply": reply.text}  # This sender needs a reply of its own.
