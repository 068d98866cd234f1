"""Follows the files that the app uses from outside its folder, which the folder's watcher cannot see."""

import json
from collections.abc import Iterable
from pathlib import Path

from runbell.runtime.imports import stamp


class Outside:
    def __init__(self, folder: Path, imports: Path) -> None:
        self._folder, self._imports, self._read = folder, imports, 0
        self._stamps: dict[str, int | None] = {}

    def follow(self, paths: Iterable[Path]) -> None:
        for path in map(str, paths):
            self._add(path, stamp(path))

    def changed(self) -> list[str]:
        """Since the last call."""
        with self._imports.open("a+b") as file:
            file.seek(self._read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        for line in lines:
            self._add(*json.loads(line))
        before, self._stamps = self._stamps, {path: stamp(path) for path in self._stamps}
        return [path for path in before if before[path] != self._stamps[path]]

    def _add(self, path: str, when: int | None) -> None:
        if not Path(path).resolve().is_relative_to(self._folder):
            self._stamps.setdefault(path, when)
