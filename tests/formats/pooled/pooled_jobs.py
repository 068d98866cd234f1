def job(run):
    return run.memory.get("n")
