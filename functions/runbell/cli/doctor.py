"""`runbell doctor`: what would keep work from running, or an alert from reaching anyone."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial

from typer import Exit

from runbell.cli.errors import Code, Failure
from runbell.cli.findings import Finding, ok, problem, unchecked, warning
from runbell.cli.output import Output, paused, plural
from runbell.cli.target import Target

Check = Callable[[], Iterator[Finding]]
_NEED_AWS = ("tick", "heartbeat", "subscribers", "queues", "grants", "secrets", "sources")
_COUNTED = 1000


def doctor(out: Output, target: Target) -> None:
    """Check that work can run and that alerts can reach someone."""
    rows = [{"check": name} | asdict(finding) for name, check in _checks(target) for finding in _run(check)]
    counts = Counter(row["status"] for row in rows)

    def show() -> None:
        out.table(
            ("status", "check", "finding"), ((row["status"], row["check"], row["detail"]) for row in rows)
        )
        found = " and ".join(plural(counts[each], each) for each in ("problem", "warning"))
        left = f" {counts['unchecked']} could not be checked." if counts["unchecked"] else ""
        out.block(f"\nFound {found}.{left}")
        out.suggest(*dict.fromkeys(row["fix"] for row in rows if row["fix"]))

    out.result({"ok": not counts["problem"], "unchecked": counts["unchecked"], "items": rows}, show)
    if counts["problem"]:
        raise Exit(Code.FAILED)


def _run(check: Check) -> Iterator[Finding]:
    try:
        yield from check()
    except Failure as failure:
        yield unchecked(str(failure))


def _checks(target: Target) -> Iterator[tuple[str, Check]]:
    if target.stack is None:
        target.get("me")  # Without this, nothing at all can be checked.
        yield from _through_api(target, "")
        needs = unchecked("It needs --stack NAME and your AWS credentials.")
        yield from ((name, lambda: iter([needs])) for name in _NEED_AWS)
        return
    from runbell.cli import deployed
    from runbell.core.store import catalog

    with target.aws() as account:
        workspaces = [account.workspace] if target.workspace else catalog.workspaces(account.engine)
    for name, check in deployed.OF_STACK.items():
        yield name, partial(_with_aws, target, check)
    for workspace in workspaces:
        several = len(workspaces) > 1
        within, label = (Target(target.stack, workspace), f"{workspace}: ") if several else (target, "")
        for name, check in deployed.OF_WORKSPACE.items():
            yield label + name, partial(_with_aws, within, check)
        yield from _through_api(within, label)


def _with_aws(target: Target, check: Callable[..., Iterator[Finding]]) -> Iterator[Finding]:
    with target.aws() as account:
        yield from check(account, target)


def _through_api(target: Target, label: str) -> Iterator[tuple[str, Check]]:
    for name, check in {"api": _api, "dead runs": _dead_runs, "alerts": _alerts, "pauses": _pauses}.items():
        yield label + name, partial(check, target)


def _api(target: Target) -> Iterator[Finding]:
    try:
        me = target.me
    except Failure as failure:
        if failure.code != Code.UNREACHABLE:
            raise
        yield problem(str(failure))
    else:
        yield ok(f"{target.url} answers, and knows you as {me['name']}.")


def _dead_runs(target: Target) -> Iterator[Finding]:
    page = target.page("runs", _COUNTED, status="dead", unresolved=True)
    for trigger, count in Counter(run["trigger"] for run in page["items"]).items():
        fix = target.command("runs", "--trigger", trigger, "--unresolved", "--group", "error")
        yield problem(f"{trigger} has {'at least ' if page['next'] else ''}{count} unresolved.", fix)
    if not page["items"]:
        yield ok("None is unresolved.")


def _alerts(target: Target) -> Iterator[Finding]:
    found = list(target.items("alerts", state="open"))
    for alert in found:
        judge = problem if alert["kind"] == "engine" else warning
        yield judge(f"{alert['kind']} of {alert['subject']} is open. {alert['detail']}")
    if not found:
        yield ok("None is open.")


def _pauses(target: Target) -> Iterator[Finding]:
    scopes = [("The workspace", target.me, ["--all"])]
    for word, items in (
        ("job", target.items("jobs")),
        ("trigger", target.items("triggers", status="paused")),
    ):
        scopes += [(f"The {word} {each['name']}", each, [f"--{word}", each["name"]]) for each in items]
    found = [(name, each["pause"], flags) for name, each, flags in scopes if each["pause"]]
    for name, pause, flags in found:
        yield warning(f"{name} was {paused(pause)}.", target.command("resume", *flags))
    if not found:
        yield ok("Nothing is paused.")
