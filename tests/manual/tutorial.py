"""Reads docs/tutorial.md as a list of things to do, and compares what it shows with what happens."""

import re
from dataclasses import dataclass
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
LOCAL, _, DEPLOY = PAGE.partition("\n## Deploy it\n")
_LOOKS = re.compile(r"runbell (runs|alerts|failures|questions|steps|logs)\b")
_OWN = {
    r"(?<=127\.0\.0\.1:)\d+": r"\d+",
    r"(?:(?<=token=)|(?<=TOKEN=))\S+": r"\S+",
    r"\b[0-9a-f]{20}(?![0-9a-f])": r"[0-9a-f]{20}",
    r"\b[0-9a-f]{8}\b": r"[0-9a-f]{8}",
}
"""Ports, tokens, ids and coupons. The reader has others, which must repeat where these do."""
_TIMES = {
    r"\d{4}-\d\d-\d\dT[\d:.]+Z": r"\S+Z",
    r"\d\d:\d\d:\d\d": r"[\d:]{8}",
    r"\b(?:\d+(?:ms|[dhms]))+\b": r"(?:\d+(?:ms|[dhms]))+",
}
_VARYING = _OWN | _TIMES


@dataclass
class Block:
    kind: str
    """A `file` to write, a `command` to type, or a `log` line of the first terminal."""
    text: str
    """The file's name or the command."""
    shown: str

    @property
    def only_looks(self):
        """Work goes on in the background, so a reader would repeat such a command until it is done."""
        return bool(_LOOKS.match(self.text))


def blocks(part):
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", part, re.S | re.M):
        if language == "console":
            assert text.startswith("$ "), text
            for each in re.split(r"^\$ ", text, flags=re.M)[1:]:
                yield Block("command", *re.split(r"(?<!\\)\n", each, maxsplit=1))
        elif language == "text":
            yield Block("log", "", f"...\n{text}...\n")
        else:
            yield Block("file", re.match(r"# (\S+)\n", text)[1], text)


def _tidy(text):
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


class Reader:
    """Remembers which of the reader's values stands for each of the page's."""

    def __init__(self):
        self.values = {}

    def types(self, command):
        return re.sub("|".join(_OWN), lambda found: self.values.get(found[0], found[0]), command)

    def sees(self, shown, printed):
        """Spacing aside, each line must be as shown. A line of `...` stands for any."""
        new = []

        def pattern(piece):
            start, parts = 0, []
            for found in re.finditer("|".join(f"({each})" for each in _VARYING), piece):
                any_such = list(_VARYING.values())[found.lastindex - 1]
                if found[0] in self.values:
                    any_such = re.escape(self.values[found[0]])
                elif found[0] in new:
                    any_such = f"(?P=v{new.index(found[0])})"
                elif found.lastindex <= len(_OWN):
                    any_such = f"(?P<v{len(new)}>{any_such})"
                    new.append(found[0])
                parts += [re.escape(piece[start : found.start()]), any_such]
                start = found.end()
            return "".join(parts) + re.escape(piece[start:])

        whole = "".join(r"(?:.*\n)*?" if line == "..." else pattern(line) + r"\n" for line in _tidy(shown))
        if found := re.fullmatch(whole, "".join(f"{line}\n" for line in _tidy(printed))):
            self.values |= {value: found[f"v{n}"] for n, value in enumerate(new)}
        return bool(found)
