"""Secrets and API tokens, which are managed with AWS credentials and never through the API."""

from typing import TYPE_CHECKING, Annotated, TypedDict

from typer import Context, Option

from runbell.cli import options, runners
from runbell.cli.errors import NotFound, UsageError
from runbell.cli.output import Item, Output, time_or, words
from runbell.cli.target import Target
from runbell.core.store import secrets
from runbell.parsing.times import format_time, from_datetime

if TYPE_CHECKING:
    from runbell.cli.account import Account

_SCOPES = "Out of read, emit, operate, approve; or run, with --pool. Default: read."
Scopes = Annotated[list[str] | None, Option("--scope", "--scopes", metavar="S,S", help=_SCOPES)]
Pool = Annotated[str | None, Option(metavar="NAME", help="Whose runs the scope run takes.")]
_STANDARD_PARAMETER = 4096


class Secret(TypedDict):
    name: str
    set: bool
    changed_at: str | None
    used_by: list[str]


def _check_secret(target: Target, name: str) -> None:
    from runbell.core.store import keys

    if not keys.is_name(name):  # It is not quoted, as it may be the value.
        raise UsageError("A secret's name has only lower-case letters, digits, - and _.")
    if target.stack is None:
        raise UsageError(f"This needs --stack NAME. Under `runbell dev`, set {secrets.variable(name)}.")


def set_secret(out: Output, target: Target, context: Context, name: options.Name) -> None:
    """Store a secret from a hidden prompt or stdin."""
    if context.args:  # The usual error for an extra argument would repeat it.
        raise UsageError("Arguments are not secret. Type the value at the prompt, or pipe it in.")
    _check_secret(target, name)
    with target.aws() as account:
        parameter = secrets.parameter(account.engine, account.workspace, name)
        text = options.read_secret(f"Value of {name}")
        if len(text.encode()) > _STANDARD_PARAMETER:
            raise UsageError(f"A secret can be at most {_STANDARD_PARAMETER:,} bytes.")
        secrets.write(account.engine, account.workspace, name, text)
    out.result({"name": name, "parameter": parameter})
    out.line(f"Stored {parameter}. It takes effect within a minute.")


def secrets_of(account: "Account") -> list[Secret]:
    """Those that are stored or needed. No value is decrypted."""
    needed = secrets.needed(account.definitions)
    folder = secrets.parameter(account.engine, account.workspace, "").rstrip("/")
    pages = account.clients("ssm").get_paginator("get_parameters_by_path").paginate(Path=folder)
    times = {
        each["Name"].rpartition("/")[2]: format_time(from_datetime(each["LastModifiedDate"]))
        for each in pages.search("Parameters[]")
    }
    return [
        {"name": name, "set": name in times, "changed_at": times.get(name), "used_by": needed.get(name, [])}
        for name in sorted({*needed, *times})
    ]


def list_secrets(out: Output, target: Target) -> None:
    """List the secrets that are stored or needed, without values."""
    with target.aws() as account:
        page = {"items": secrets_of(account), "next": None}
    out.listing(page, "secrets", name="name", changed=time_or("changed_at", "missing"), used_by="used_by")


def delete_secret(out: Output, target: Target, name: options.Name) -> None:
    """Delete a secret."""
    _check_secret(target, name)
    with target.aws() as account:
        ssm, parameter = account.clients("ssm"), secrets.parameter(account.engine, account.workspace, name)
        try:
            ssm.delete_parameter(Name=parameter)
        except ssm.exceptions.ParameterNotFound:
            raise NotFound(f"There is no secret {parameter}.") from None
    out.result({"name": name, "parameter": parameter}, f"Deleted {parameter}.")


def create_token(
    out: Output, target: Target, name: options.Name, scope: Scopes = None, pool: Pool = None
) -> None:
    """Make a token and print it, once."""
    from runbell.core.store import tokens

    if pool is not None:
        runners.check_pool(pool)
    scopes = sorted({each.strip() for listed in scope or ["read"] for each in listed.split(",")})
    with target.aws() as account:
        value = tokens.create(account.engine, account.workspace, name, scopes, pool=pool)
    made = {"name": name, "workspace": account.workspace, "scopes": scopes, "pool": pool, "token": value}
    out.result(made, value)
    may = f"take the runs of the pool {pool}" if pool else ", ".join(scopes)
    out.note(f"It may {may} in {account.workspace}. Keep it: it cannot be shown again.")


def list_tokens(out: Output, target: Target) -> None:
    """List the workspace's tokens."""
    from runbell.core.store import tokens

    with target.aws() as account:
        stored = tokens.every(account.engine, account.workspace)
    items = [each | {"created_at": format_time(each["created_at"])} for each in stored]
    out.listing({"items": items, "next": None}, "tokens", name="name", created="created_at", scopes=_scopes)


def _scopes(token: Item) -> str:
    return words(token["scopes"]) + (f" (pool {token['pool']})" if token["pool"] else "")


def revoke_token(out: Output, target: Target, name: options.Name) -> None:
    """Stop a token from working, at once."""
    from runbell.core.store import tokens

    with target.aws() as account:
        tokens.revoke(account.engine, account.workspace, name)
    out.result({"name": name, "revoked": True}, f"Revoked {name}.")


SECRET_COMMANDS = (set_secret, list_secrets, delete_secret)
TOKEN_COMMANDS = (create_token, list_tokens, revoke_token)
