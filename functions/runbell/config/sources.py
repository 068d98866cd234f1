"""Compiles sources, and monitors, which are watched as sources are."""

import json
from typing import Any

from runbell.config.code import App
from runbell.config.models import Hmac, Monitor, Source
from runbell.config.problems import Place
from runbell.config.validation import exactly_one, refuse
from runbell.parsing.times import DAY, MINUTE

_KINDS = ("provider", "queue", "poll", "eventbridge", "s3", "email")
_EXPRS = ("id", "type", "entity", "origin")
_UNTIMED = ("token", "hmac", "msgraph")
"""Their bodies need not carry a time, so two events can have the same one."""
_LONGEST_PATTERN = 4096


def compile_source(name: str, source: Source, owner: str | None, app: App, place: Place) -> dict[str, Any]:
    _check_secrets(source, place)
    for key, handled in (("poll", source.poll), ("cross_check", source.cross_check)):
        if handled:
            app.check(handled.handler, place.at(key, "handler"))
    if source.eventbridge is not None:
        _check_pattern(source.eventbridge, place.at("eventbridge"))
    if source.email and not source.email.allow_from:
        fix = 'list addresses or domains under allow_from, or "*" for anyone'
        place.at("email").warn("with no allow_from, all mail is refused", fix)
    window, by_body = source.dedupe_window, 0 if source.provider in _UNTIMED else 5 * MINUTE
    return {
        "name": name,
        "owner": source.owner or owner,
        "renamed_from": source.renamed_from,
        "kind": _kind(source, place),
        "secrets": list(dict.fromkeys(source.secret)),
        "hmac": _hmac(source, place),
        "exprs": {key: getattr(source, key) for key in _EXPRS},
        "dedupe_window": 30 * DAY if window is None else window,
        "body_window": by_body if window is None else window,
        "connections": list(dict.fromkeys(source.connections + source.secret)),
        **source.model_dump(
            include={"provider", "self", "poll", "eventbridge", "s3", "email", "heartbeat", "cross_check"}
        ),
    }


def compile_monitor(name: str, monitor: Monitor, owner: str | None, place: Place) -> dict[str, Any]:
    if exactly_one(monitor, ("cron", "every"), place) and monitor.every:
        refuse(monitor, ["timezone"], place, "applies only to a monitor with a cron")
    return {"name": name, **monitor.model_dump(), "owner": monitor.owner or owner}


def _kind(source: Source, place: Place) -> str:
    kinds = [kind for kind in _KINDS if kind in source.written]
    if len(kinds) > 1:
        fix = "make a source for each, or back a webhook up with cross_check"
        place.at(kinds[-1]).error(f"{' and '.join(kinds)} cannot be used together", fix)
    return "webhook" if source.provider else next(iter(kinds), "internal")


def _check_secrets(source: Source, place: Place) -> None:
    if source.provider and not source.secret:
        fix = "add `secret: NAME`, and store its value with `runbell secret set NAME`"
        place.at("provider").error("a webhook needs a secret, as none is open to unknown callers", fix)
    if source.poll or source.cross_check:
        return
    refuse(source, ["connections"], place, "only a poll or a cross_check reads connections")
    if not source.provider:
        refuse(source, ["secret"], place, "a secret needs a provider", "add one, such as `provider: hmac`")


def _hmac(source: Source, place: Place) -> dict[str, Any] | None:
    if source.provider != "hmac":
        refuse(source, ["hmac", *Hmac.known_keys()], place, "applies only to `provider: hmac`")
        return None
    if source.hmac:
        refuse(source, Hmac.known_keys(), place, "cannot be used beside hmac", "move it under hmac")
    settings = (source.hmac or source).model_dump(include=set(Hmac.known_keys()))
    return settings | {"header": settings["header"].lower()}


def _check_pattern(pattern: dict[str, Any], place: Place) -> None:
    if len(json.dumps(pattern, separators=(",", ":"))) > _LONGEST_PATTERN:
        place.error(f"the pattern is longer than {_LONGEST_PATTERN} characters", "split it among sources")
    else:
        _check_fields(pattern, place)


def _check_fields(pattern: dict[str, Any], place: Place) -> None:
    if not pattern:
        place.error("the pattern is empty", "name what to match, like source: [aws.ec2]")
    for key, value in pattern.items():
        if isinstance(value, dict):
            _check_fields(value, place.at(key))
        elif not isinstance(value, list) or not value:
            place.at(key).error("EventBridge needs a list of values to match", "write it like [value]")
