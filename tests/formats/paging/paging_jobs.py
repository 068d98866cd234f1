from runbell import Fail


def job(run):
    book = run.event.data
    page = run.memory.get(book, 0)
    if (book, page) == ("dies", 1) and run.now.minute < 15:
        raise Fail("the other system is down")
    for part in ("began", page):
        run.emit("rows", "row", f"{book} {part}")
        run.propose("bank", f"{book} {part}")
    run.memory[book] = page + 1
    if page < 2:
        run.postpone("10m")
