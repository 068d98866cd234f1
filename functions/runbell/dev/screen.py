"""Shows a local stack's entries, one to a line. Whatever a sender or a job wrote stays text."""

import json
import threading
import time

from rich.console import Console
from rich.text import Text

from runbell.dev.stack import Entry
from runbell.parsing.text import COLOURS, printable

_STYLES = COLOURS | {"ALARM": "bold red", "skipped": "yellow", "output": "dim"}
_NEXT = {
    "sleep": "To end the sleep now: runbell wake {0}\nTo move the clock to its end: runbell skip {0}",
    "retry": "To try again now: runbell wake {0}\nTo debug it: runbell run {1} --from-run {0} --pdb",
    "postponed": "To go on now: runbell wake {0}\nTo move the clock to then: runbell skip {0}",
    "event": "To see what it waits for: runbell runs {0}\nTo let it time out: runbell skip {0}",
    "answer": "To see what it asks: runbell questions\nTo let it time out: runbell skip {0}",
    "cases": "To see how far they are: runbell runs {0}",
    "error": "To debug it: runbell run {1} --from-run {0} --pdb",
    "failed": "To debug it: runbell run {1} --from-run {0} --pdb",
}
"""By a run's reason, with its id and its job. Nobody wants to sit through a wait of days."""


class Screen:
    def __init__(self, json_output: bool) -> None:
        self._json = json_output
        self._console = Console(soft_wrap=True, highlight=False)
        self._lock = threading.Lock()

    def show(self, entry: Entry) -> None:
        with self._lock:
            if self._json:
                print(json.dumps(entry), flush=True)
                return
            if entry["message"] == "alert":  # It is shown as it arrives from SNS.
                return
            label, detail = _describe(entry)
            lines = [printable(line) for line in detail.rstrip().split("\n")]
            label = printable(label)
            head = Text.assemble((time.strftime("%H:%M:%S "), "dim"), (f"{label:9} ", _STYLES.get(label, "")))
            self._console.print(head + ("\n" + " " * 19).join(lines))


def _describe(entry: Entry) -> tuple[str, str]:
    match entry:
        case {"message": "sns", "NewStateValue": state, "kind": kind, "subject": subject}:
            return str(state), f"{kind} {subject}: {entry.get('NewStateReason')}"
        case {"message": "sent", "to": to, "title": str(title), "text": text}:
            # An alert's text is shown as it arrives on on-call's topic.
            return "sent", f"to {to}: {title}" + (f"\n{text}" if title.startswith("Report") else "")
        case {"message": label, "text": text}:
            return label, str(text)
        case {"message": "secret not set", "secret": name, "variable": variable}:
            return "warning", f"The secret {name} has no value. Put {variable} in .env."
    rest = dict(entry)
    label, trace = rest.pop("message"), rest.pop("traceback", "")
    if label == "run":
        label = str(rest.pop("status", label))
        trace = _NEXT.get(str(rest.get("reason")), "").format(rest.get("run"), rest.get("job"))
    return label, " ".join(f"{name}={value}" for name, value in rest.items()) + f"\n{trace}"
