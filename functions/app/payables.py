"""The accounts-payable worker. Its three triggers share one job, and so one memory."""

from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any

import books

from runbell import Fail, Run

PAY_AT_ONCE = Decimal("500.00")
"""A larger invoice waits for the payment run, which a person approves."""
REMEMBER = timedelta(days=90)
PURCHASING = "purchasing@example.com"

Entry = dict[str, Any]


def work(run: Run) -> Entry:
    return {"payment-run": payment_run, "thursday-note": thursday_note}.get(run.trigger, take_invoice)(run)


def take_invoice(run: Run) -> Entry:
    supplier, number, order, total = _read(run.event.data)
    key = f"{supplier}/{number}"
    ordered = books.purchase_order(order)
    if ordered is None or ordered["supplier"] != supplier:
        run.escalate(f"Invoice {key} names {order}, which is not an order with this supplier.", to=PURCHASING)
    if total != Decimal(ordered["total"]) and not _is_accepted(run, key, total, ordered):
        return {"invoice": key, "outcome": "refused"}
    # Memory is read after the question, as a corrected invoice may have been paid while this one waited.
    if key in run.memory:  # A replay passes the cooldown, and so does a copy that is spelled differently.
        return {"invoice": key, "outcome": "seen before"}
    if earlier := next((other for other, entry in run.memory.items() if entry["order"] == order), None):
        run.escalate(f"Invoice {key} names {order}, which {earlier} has already billed.", to=PURCHASING)
    entry = {"order": order, "total": f"{total:.2f}", "at": run.now.isoformat(), "state": "due"}
    if total <= PAY_AT_ONCE:
        reference = run.once(f"pay:{key}", books.pay, supplier, number, entry["total"])
        entry |= {"state": "paid", "reference": reference}
    run.memory[key] = entry
    return {"invoice": key, "outcome": entry["state"], "total": entry["total"]}


def payment_run(run: Run) -> Entry:
    """The proposal and the change to memory are kept together, or neither is."""
    due = {key: entry for key, entry in run.memory.items() if entry["state"] == "due"}
    total = _sum(list(due.values()))
    if due:
        payments = [{"invoice": key, "total": entry["total"]} for key, entry in due.items()]
        run.propose("bank", {"payments": payments, "total": total})
    for key, entry in due.items():
        run.memory[key] = entry | {"state": "proposed", "at": run.now.isoformat()}
    return {"proposed": len(due), "total": total}


def thursday_note(run: Run) -> Entry:
    """Covers everything since the last note that succeeded, so a missed week loses nothing."""
    since = run.last_success_at
    listed: dict[str, list[Entry]] = {"paid": [], "proposed": [], "due": []}
    for key, entry in list(run.memory.items()):
        at = datetime.fromisoformat(entry["at"])
        if since is None or at >= since or entry["state"] == "due":
            listed[entry["state"]].append(entry)
        elif at < run.now - REMEMBER:
            del run.memory[key]
    counts = ", ".join(f"{len(each)} {state} ({_sum(each)})" for state, each in listed.items())
    return {"note": f"{f'Since {since:%d %B}' if since else 'So far'}: {counts}."}


def _read(data: Any) -> tuple[str, str, str, Decimal]:
    with suppress(KeyError, TypeError, InvalidOperation):
        supplier, number, order = (str(data[name]).strip() for name in ("supplier", "number", "order"))
        if (total := Decimal(str(data["total"]))).is_finite() and total > 0:
            return supplier.lower(), number.upper(), order.upper(), total
    raise Fail("An invoice needs a supplier, a number, an order and a total such as 240.00.")


def _is_accepted(run: Run, key: str, total: Decimal, ordered: dict[str, str]) -> bool:
    """The run waits here without a worker or the job's one slot, so other invoices go on."""
    differs = f"Invoice {key} is for {total}, but {ordered['number']} is for {ordered['total']}."
    answer = run.ask(
        "total", f"{differs} Pay it?", to=PURCHASING, data=ordered, choices=["pay", "refuse"], timeout="5d"
    )
    if answer is None:
        run.escalate(f"{differs} Purchasing did not say whether to pay it.")
    return bool(answer.value == "pay")


def _sum(entries: list[Entry]) -> str:
    return f"{sum(Decimal(entry['total']) for entry in entries):.2f}"
