"""steps_with_dbos.py POSTGRES_URL

For each number on stdin, it runs a workflow of so many steps, and prints the process's CPU for it in ms.
"""
import sys, time
from dbos import DBOS

DBOS(config={"name": "peer-steps", "system_database_url": sys.argv[1], "enable_otlp": False, "log_level": "WARNING"})


@DBOS.step()
def look_up(number):
    return {"invoice": f"in_{number:08}", "status": "open", "amount": 1999}


@DBOS.workflow()
def steps(count):
    for number in range(count):
        look_up(number)


DBOS.launch()
for line in sys.stdin:
    before = time.process_time()
    handle = DBOS.start_workflow(steps, int(line))
    handle.get_result()
    cpu = (time.process_time() - before) * 1000
    assert len(DBOS.list_workflow_steps(handle.workflow_id)) == int(line)
    print("cpu", cpu, flush=True)
DBOS.destroy()
