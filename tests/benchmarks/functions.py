"""CPU and memory of ingest and the worker as they are deployed, beside the baseline."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from statistics import median

from runbell.dev.invocations import sqs_event
from runbell.project import slim
from tests.benchmarks import deployed, sample, tls
from tests.benchmarks.deployed import Function
from tests.benchmarks.rows import Row

COLD_STARTS, WARM_CALLS, IN_A_ROW = 11, 300, 30
INGEST, WORKER = "runbell.handlers.ingest", "runbell.handlers.worker"
_seeds = itertools.count()


def _hook(module: str, size: int = sample.KB) -> dict:
    return sample.signed(next(_seeds), size, sample.HOOK if module == INGEST else "/webhook")


def _hint(engine, url: str) -> dict:
    [message] = engine.clients("sqs").receive_message(QueueUrl=url)["Messages"]
    engine.clients("sqs").delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
    return sqs_event([message])


def _cold_starts(builds: dict[str, tuple[Path, str, dict[str, str]]]) -> list[Row]:
    """They take turns, so that the machine's noise falls on all alike."""
    times = defaultdict(list)
    for _, (name, (folder, module, environ)) in itertools.product(range(COLD_STARTS), builds.items()):
        with Function(folder, module, environ) as function:
            times[name].append(function(_hook(module))["since_start"])
    return [
        Row(f"{name}: CPU to the first 200", median(each), "ms", note=f"{min(each):.0f} to {max(each):.0f}")
        for name, each in times.items()
    ]


def cold() -> Iterator[Row]:
    """Cold start, over TLS

    The median of 11 processes, from `exec` to the answer. Stock `sam build` ships no bytecode. A cold ingest
    opens three connections, and the baseline two.
    """
    own, other = deployed.artifact("Ingest"), deployed.baseline(True)
    with (
        deployed.stack() as engine,
        tls.in_front_of(engine.settings["AWS_ENDPOINT_URL"], deployed.scratch()) as (url, certificate),
    ):

        def trusting(roots: Path) -> dict[str, str]:
            """The roots that it has on AWS, and the emulator's."""
            (bundle := deployed.scratch() / roots.name).write_text(roots.read_text() + certificate)
            return engine.settings | {"AWS_ENDPOINT_URL": url, "AWS_CA_BUNDLE": str(bundle)}

        few, every = trusting(own / slim.AMAZON_ROOTS), trusting(other / "botocore/cacert.pem")
        rows = _cold_starts(
            {
                "Runbell": (own, INGEST, few),
                "Runbell with all of botocore's roots, as outside commercial AWS": (own, INGEST, every),
                "Baseline as `sam build` makes it": (deployed.baseline(False), "webhook", every),
                "Baseline precompiled": (other, "webhook", every),
                "Baseline precompiled, with only Amazon's roots too": (other, "webhook", few),
            }
        )
    yield from rows
    ours, _, stock, precompiled, tuned = (row.value for row in rows)
    yield Row("Against the baseline as `sam build` makes it", ours / stock, "x", at_most=0.5)
    yield Row("With both precompiled", ours / precompiled, "x", at_most=0.5)
    yield Row("With both precompiled and trusting only Amazon's roots", ours / tuned, "x")


def cold_plain() -> Iterator[Row]:
    """Cold start, without TLS"""
    own = deployed.artifact("Ingest")
    with deployed.stack() as engine:
        rows = _cold_starts(
            {
                "Runbell": (own, INGEST, engine.settings),
                "Baseline precompiled": (deployed.baseline(True), "webhook", engine.settings),
                "A handler that only imports botocore": (own, "only_botocore", engine.settings),
            }
        )
    yield from rows
    ours, precompiled, floor = (row.value for row in rows)
    note = f"importing botocore alone is {floor / precompiled:.2f} x"
    yield Row("With both precompiled", ours / precompiled, "x", at_most=0.5, note=note)


def worker_cold() -> Iterator[Row]:
    """The worker's cold start

    The median of 11 workers. Each further job that a worker meets starts one more process.
    """
    answers = []
    with (
        deployed.stack() as engine,
        Function(deployed.artifact("Ingest"), INGEST, engine.settings) as ingest,
    ):
        for _ in range(COLD_STARTS):
            ingest(_hook(INGEST))
            with Function(deployed.artifact("Worker"), WORKER, engine.settings) as worker:
                answers.append(worker(_hint(engine, engine.queue("runs").url)))
        _check_all_succeeded(engine, COLD_STARTS)
    times = [each["since_start"] for each in answers]
    note = f"{min(times):.0f} to {max(times):.0f}"
    yield Row(
        "CPU to the end of the first empty job, its own process included", median(times), "ms", note=note
    )
    yield Row("Peak memory of all its processes", median(each["memory"] for each in answers), "MB")


@cache
def warm_figures() -> dict[str, dict[str, float]]:
    """The median `cpu`, the peak `memory`, and `log` bytes and `log_lines` per call, by function."""
    builds = {
        "ingest": (deployed.artifact("Ingest"), INGEST),
        "worker": (deployed.artifact("Worker"), WORKER),
        "baseline ingest": (deployed.baseline(True), "webhook"),
        "baseline worker": (deployed.baseline(True), "worker"),
    }
    answers = defaultdict(list)
    with deployed.stack() as engine, ExitStack() as running:
        functions = {
            name: running.enter_context(Function(*at, engine.settings)) for name, at in builds.items()
        }
        queues = {"worker": engine.queue("runs").url, "baseline worker": engine.settings["QUEUE_URL"]}
        turns = itertools.product(range(WARM_CALLS // IN_A_ROW), functions.items(), range(IN_A_ROW))
        for _, (name, function), _ in turns:
            event = _hint(engine, queues[name]) if name in queues else _hook(builds[name][1])
            answers[name].append(function(event))
        _check_all_succeeded(engine, WARM_CALLS)
    return {
        name: {
            "cpu": median(each["cpu"] for each in answers[name][1:]),
            "less_http": median(each["less_http"] for each in answers[name][1:]),
            "memory": answers[name][-1]["memory"],
            "log": function.log.stat().st_size / WARM_CALLS,
            "log_lines": function.log.read_bytes().count(b"\n") / WARM_CALLS,
        }
        for name, function in functions.items()
    }


def _check_all_succeeded(engine, count: int) -> None:
    statuses = [run["status"] for run in engine.table.query("default#run#fulfil-orders")]
    assert statuses == ["succeeded"] * count, statuses


def warm() -> Iterator[Row]:
    """Warm, per 1 KB event

    The median of 300 calls. The worker's figures include its job's process, and four AWS calls where the
    baseline makes two. The last row leaves out the time inside botocore's HTTP client, and keeps
    serializing, signing and parsing.
    """
    figures = warm_figures()
    for label, name, unit, limit in (("CPU", "cpu", "ms", 0.8), ("peak memory", "memory", "MB", 1)):
        own, other = figures["ingest"][name], figures["baseline ingest"][name]
        yield Row(f"Ingest, {label}", own, unit, note=f"baseline {other:.3g} {unit}")
        yield Row(f"Ingest, {label} against the baseline", own / other, "x", at_most=limit)
    for label, name in (("", "cpu"), (", less the HTTP exchanges", "less_http")):
        note = f"baseline {figures['baseline worker'][name]:.3g} ms"
        yield Row(f"Worker, CPU for an empty job{label}", figures["worker"][name], "ms", at_most=8, note=note)


def bodies() -> Iterator[Row]:
    """Larger bodies

    The median of five, in one process that takes the sizes in order.
    """
    sizes = {
        "1 KB": sample.KB,
        "100 KB": 100 * sample.KB,
        "400 KB": 400 * sample.KB,
        "4 MB": 4 * sample.KB**2,
    }
    with (
        deployed.stack() as engine,
        Function(deployed.artifact("Ingest"), INGEST, engine.settings) as ingest,
        Function(deployed.artifact("Worker"), WORKER, engine.settings) as worker,
    ):
        for label, size in sizes.items():
            calls = [
                (ingest(_hook(INGEST, size)), worker(_hint(engine, engine.queue("runs").url)))
                for _ in range(6)
            ]
            for name, answers in zip(("Ingest", "Worker"), zip(*calls[1:], strict=True), strict=True):
                note = f"peak memory {answers[-1]['memory']:.0f} MB"
                yield Row(
                    f"{name}, CPU for {label}", median(each["cpu"] for each in answers), "ms", note=note
                )
        _check_all_succeeded(engine, 6 * len(sizes))


SECTIONS = {
    "cold": cold,
    "cold-plain": cold_plain,
    "worker-cold": worker_cold,
    "warm": warm,
    "bodies": bodies,
}
