def look(run, order: int) -> dict:
    return {"order": order, "at": run.now.minute}


def refund(run, order: int) -> str:
    return f"refunded {order} at {run.now.minute}"
