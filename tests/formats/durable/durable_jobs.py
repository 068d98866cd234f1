from hashlib import shake_128

from runbell import Fail

LARGE = shake_128().hexdigest(20_000)


def flow(run):
    began, large = run.step("began", lambda: run.now.minute), run.step("large", lambda: LARGE)
    given = None
    match run.event.data:
        case "sleep":
            run.sleep("nap", "1h")
            given = run.wait("early", "paid", entity="early", timeout="1d").data
        case "wait":
            given = run.wait("late", "paid", entity="late", timeout="1d").data
        case "ask":
            given = run.ask("go", "Go on?", data={"é": 1}, choices=["yes", "no"]).value
        case "map":
            given = [each.result for each in run.map("all", "cases", [0, 30])]
        case "die" if run.now.minute < 30:
            raise Fail("too soon")
    return began, large == LARGE, given


def case(run):
    run.sleep("nap", run.event.data * 60)
    return run.event.data
