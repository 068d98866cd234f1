def job(run):
    run.sleep("work", "5m")
    return [run.event.time[11:16], run.event.data["region"], run.memory.get("by hand")]
