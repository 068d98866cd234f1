"""`python -m tests.benchmarks [section ...]` prints each figure beside its target, as Markdown tables."""

import argparse
import importlib
import inspect
import shutil
import time

MODULES = ["functions", "costs", "schedules", "routes", "crowds", "commands", "load", "lines", "peers"]
MODULES += ["command_jobs", "activity", "assistant"]
MODULES += [f"durable.{name}" for name in ("steps", "kills", "waits", "maps", "routes")]
MODULES += ["agents", "examples", "runners", "console", "features", "following"]


def main() -> None:
    sections = {}
    for module in MODULES:
        sections |= importlib.import_module(f"tests.benchmarks.{module}").SECTIONS
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("section", nargs="*", help=f"any of {', '.join(sections)}; all by default")
    names = parser.parse_args().section or list(sections)
    if unknown := [name for name in names if name not in sections]:
        parser.error(f"no section is called {', '.join(unknown)}; choose from {', '.join(sections)}")
    if "console" in names and not shutil.which("chromium"):  # Or an hour would pass before it failed.
        parser.error("the section console needs chromium on PATH: install it, or name the other sections")
    for name in names:
        started = time.monotonic()
        title, _, method = inspect.getdoc(sections[name]).partition("\n\n")
        print(f"### {title.rstrip('.')}\n")
        if method:
            print(f"{method}\n")
        print("| | Measured | Target | | Note |\n|-|-|-|-|-|", flush=True)
        for row in sections[name]():
            print(f"| {' | '.join(row.cells())} |", flush=True)
        print(f"\n<!-- {name}: {time.monotonic() - started:.0f} s -->\n", flush=True)


if __name__ == "__main__":
    main()
