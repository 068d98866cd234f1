"""Checks that a `module:function` exists, without importing any of the user's code."""

import ast
import symtable
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec, resolve_name
from pathlib import Path

from runbell.config.problems import Place, suggest


@dataclass
class _Module:
    source: bytes
    names: list[str] | None = None  # None when only running the module would tell
    fault: str | None = None


@dataclass
class App:
    """The folder of runbell.yaml."""

    folder: Path
    named: set[str] = field(default_factory=set)  # The modules that have been checked.
    include: list[str] = field(default_factory=list)
    _modules: dict[Path, _Module] = field(default_factory=dict)

    def check(self, reference: str, place: Place, kind: str = "function") -> bytes:
        """Record a problem if the function plainly is not there. Returns its file, if that is the app's."""
        name, _, function = reference.partition(":")
        self.named.add(name)
        try:
            path = self.find(name)
            if path is None:
                self._check_installed(name, place)
                return b""
            if (top := name.partition(".")[0]) in sys.stdlib_module_names:
                place.error(f"Python has a module {top!r} too, which would be imported", "rename yours")
            if path not in self._modules:
                self._modules[path] = _read(path)
        except OSError as error:
            place.error(
                f"cannot read the module {name[:100]!r} ({error.strerror})", "check its name and mode"
            )
            return b""
        module, file = self._modules[path], path.relative_to(self.folder).as_posix()
        if module.fault:
            # Only a warning: the worker's Python may be newer than this one.
            place.warn(f"{file} does not compile here ({module.fault})", "correct it, or every run will fail")
        elif module.names is not None and function not in module.names:
            place.error(f"{file} has no {kind} {function!r}", suggest(function, module.names, "define it"))
        return module.source

    def imported_by(self, references: Iterable[str]) -> list[bytes]:
        """The app's files that these plainly import, directly or not."""
        waiting, found = {each.partition(":")[0] for each in references}, dict[str, bytes]()
        while waiting:
            name = waiting.pop()
            found[name] = b""
            with suppress(OSError):
                if path := self.find(name):
                    found[name] = source = path.read_bytes().replace(b"\r\n", b"\n")
                    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
                    waiting |= {*_imports(source, package)}
            waiting = (waiting | {name.rpartition(".")[0]}) - found.keys() - {""}
        return [source for _, source in sorted(found.items()) if source]

    def find(self, name: str) -> Path | None:
        base = self.folder.joinpath(*name.split("."))
        return next(
            (path for path in (base / "__init__.py", base.with_suffix(".py")) if path.is_file()), None
        )

    def _check_installed(self, name: str, place: Place) -> None:
        top = name.partition(".")[0]
        if not self.find(top) and not any((self.folder / top).glob("*.py")) and _installed(top):
            return
        package, dot, _ = name.rpartition(".")
        beside = self.folder.joinpath(*package.split(".")).glob("*.py")
        modules = sorted(f"{package}{dot}{path.stem}" for path in beside if path.stem != "__init__")
        fix = suggest(name, modules, f"create {name.replace('.', '/')}.py beside this file")
        if name.endswith(".py"):
            fix = "leave out the .py"
        place.error(f"there is no module {name!r}", fix)


def _imports(source: bytes, package: str) -> Iterator[str]:
    with suppress(SyntaxError, ValueError, RecursionError, ImportError):
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{each.name}" for each in node.names)


def _installed(package: str) -> bool:
    try:
        return find_spec(package) is not None
    except ValueError:  # Already imported, but with no spec, like __main__.
        return False


def _read(path: Path) -> _Module:
    source = path.read_bytes().replace(b"\r\n", b"\n")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            table = symtable.symtable(ast.unparse(tree), path.name, "exec")
    except (SyntaxError, ValueError, RecursionError) as error:
        return _Module(source, fault=str(error).replace("<unknown>, ", ""))
    starred = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree))
    if starred or b"globals()" in source or "__getattr__" in table.get_identifiers():
        return _Module(source)
    bound = (s for s in table.get_symbols() if s.is_assigned() or s.is_imported() or s.is_declared_global())
    return _Module(source, [symbol.get_name() for symbol in bound])
