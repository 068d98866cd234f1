import importlib.util
import os
import signal
import subprocess
import time

AT_IMPORT = [os.environ.get(name) for name in ("ERP_URL", "PAGE_SIZE")]


def settings(run):
    return [*AT_IMPORT, subprocess.check_output("printf $PAGE_SIZE", shell=True, text=True)]


def origins(run):
    found = {name: importlib.util.find_spec(name) for name in run.event.data["modules"]}
    return {name: spec and os.path.relpath(spec.origin) for name, spec in found.items()}


def leave(run):
    child = subprocess.Popen(["sleep", "120"], start_new_session=True)
    print("child", child.pid)
    if run.event.type == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    signal.signal(signal.SIGALRM, signal.SIG_IGN)  # as in a long call into C
    time.sleep(120)


def ship(run):
    first = run.step("first", os.urandom(8).hex)
    print("first", first)
    run.sleep("rest", "1s")
    paid = run.wait("paid", "orders", type="paid", entity=run.event.entity, timeout="1h")
    answer = run.ask("how", "How should it go?", choices=["air", "sea"])
    return paid.data["amount"], answer.value, [each.result for each in run.map("pack", "lines", range(3))]


def pack(run):
    return run.event.data * 2
