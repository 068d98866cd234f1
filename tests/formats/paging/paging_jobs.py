from runbell import Fail


def job(run):
    book = run.event.data
    page = run.memory.get(book, 0)
    if book == "dies" and page == 1 + (run.now.minute > 10) and run.now.minute < 25:
        raise Fail("the other system is down")
    for part in ("began", page):
        run.emit("rows", "row", f"{book} {part}")
        run.propose("bank", f"{book} {part}")
    run.memory[book] = page + 1
    if page < 3:
        run.postpone("10m")
