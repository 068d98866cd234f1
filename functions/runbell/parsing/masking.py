"""An error's text, less what differs between two failures that have one cause.

Statuses, errnos, key names, fields and error types stay. Ids, names, addresses, times and amounts go. What
could be either stays, since an operator can dismiss two groups in turn, but cannot take one apart.
"""

import re
from http import HTTPStatus

from runbell.parsing.text import uncoloured

_READ, _KEPT = 2000, 600
_STATUSES = {str(each) for each in (*HTTPStatus, 499, *range(520, 531)) if each >= 300}

_PARTY = (
    "customer|client|user|username|supplier|vendor|account|tenant|company|organi[sz]ation|org|team|person"
    "|employee|member|contact|recipient|payee|patient|author|owner|merchant|partner|product|project|repo"
    "|repository|branch|channel|city"
)
_NAMED = f"{_PARTY}|order|invoice|ticket|sku|document|parcel|shipment|booking"
_THING = (
    f"{_NAMED}|payment|refund|issue|case|item|row|record|file|message|note|event|job|run|task|batch|id|pr"
)
_MEASURE = (
    "line|column|col|char|position|offset|index|page|port|pid|number|attempt|amount|total|balance|price"
    "|size|length|count|than|usd|eur|gbp|keyerror"
)
_UNIT = (
    "ms|s|secs?|seconds?|minutes?|hours?|days?|bytes?|[kmg]i?b|tokens?|rows?|items?|records?|characters?"
    "|times|attempts|cents|usd|eur|gbp"
)
_QUOTED = r"""(?:'[^'\n]*'|"[^"\n]*")"""
_PROPER = r"(?-i:(?!Not\b|Error\b|[A-Z][a-z]+ed\b)[A-ZÀ-Þ][a-zß-ÿ'][\w'&-]*)"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CODE = (
    r"(?<!zip.)(?<!postal.)(?<![a-z])(?:(?:status|error|exit|return)?code|status|errno|err|(?:win)?error"
    r"|signal|exit|exited with|rc|sqlstate|http(?:/[\d.]+)?)"
)

# Each is a mask, what must come before it and stays, and what it stands for. Earlier ones win.
_RULES = (
    ("", "", r"^[\w.]+(?:error|exception)\b|(?-i:\b(?:ORA-|AADSTS|SQLSTATE.?|TS)\d{4,6}\b|\bE\d{3,5}\b)"),
    ("", "", r"\b(?:utf|latin|sha)-\d+\b|\b[a-z]+(?:_[a-z]+)+_\d\b|\bgpt-\d[\w.-]*|(?<=: )\(\d{1,4}[,)]"),
    ("", rf"""{_CODE}['" :=(\[]{{1,4}}""", r"-?[a-z]{0,2}\d{1,6}(?![\w-]|[.,:]\d)"),
    ("", f"{_CODE}[_-]", r"\d{3}(?![\w-])"),
    ("", "(?<=KeyError: ')", rf"(?!(?:{_THING}|\w{{1,4}}_)_?\d)(?-i:[a-z][a-z_.]*\d{{1,4}}[a-z_]*)(?=')"),
    ("time", "", r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*(?:Z|[+-]\d\d:?\d\d)?)?"),
    ("time", "", rf"\b(?:[a-z]{{3}}, )?(?:\d\d? {_MONTH}|{_MONTH} \d\d?,?) \d{{4}}\b"),
    ("email", "", r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"),
    ("id", "", r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-f]+\b"),
    ("id", r"""\b(?:request|trace|host)[ _-]?id['" :=]{1,4}""", r"(?=[a-z]*[^a-z\s])[\w+/=-]{6,}"),
    ("address", "", r"\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?|\b(?:[0-9a-f]{1,4}::?){2,7}[0-9a-f]{1,4}\b"),
    ("query", r"(?<=[\w/])\?", r"""\w[\w%.\[\]-]*=[^\s'")]*"""),
    (
        "value",
        r"(?:with base \d+|to float|isoformat string|unknown string format): |time data |input_value=",
        _QUOTED,
    ),
    ("value", "", rf"(?<!\w){_QUOTED}(?= is not (?:a valid|in list|of type|one of))"),
    ("name", rf"\b(?:{_NAMED})(?:[ _]?(?:name|id)| named| called)?(?:=|:? )", _QUOTED),
    ("name", r"\bfor ", rf"""(?=['"]{_PROPER}[ '"]){_QUOTED}|{_PROPER}(?: {_PROPER}){{1,3}}"""),
    ("name", rf"\b(?:unknown|no such) (?:{_PARTY}): ", r"[\w.-]+$"),
    ("name", rf"\b(?:{_PARTY})(?:_?name|_?id)?=", r"[\w.-]+"),
    ("name", rf"\b(?:{_PARTY})(?: named| called)?:? ", rf"{_PROPER}(?: {_PROPER}){{0,3}}"),
    ("name", rf"/(?:{_PARTY})s/", r"[\w.%@-]+"),
    ("name", "/tmp/", r"tmp\w{8}\b"),
    ("name", "(?<=[/' ])", r"[\w%-]+(?=\.(?:csv|tsv|pdf|xlsx?|docx?|txt|png|jpe?g|zip|eml|parquet)\b)"),
    ("id", rf"\b(?:{_THING})[ #]{{0,2}}", r"(?<=[ #])[a-z]{1,6}-?\d[\w-]*|(?<=[a-z])\d+\b"),
    ("n", "", r"(?:(?<![\w>])-)?(?<![^\W_])\d+(?:[.,]\d+)*(?=(?:ms|[smhd]|[kmg]i?b)?(?![^\W_]))"),
    ("word", "", r"[^\W_]+"),
)
# These are compiled when they are first used, which most calls of the API never do.
_PARTS = "|".join(f"(?:{before})(?P<{mask}_{at}>{what})" for at, (mask, before, what) in enumerate(_RULES))
_COUNTED = (
    rf"(?i)(?:(?<![a-z])(?!client)(?:{_THING}|{_MEASURE})['\"]?[ :=]{{1,2}}|\w[/_-]|[#$€£<] ?|(?<![=-])> ?)$"
)
_COUNTS = rf"(?i)[%/_]| ?(?:{_UNIT})\b| (?:is|has|was|does|took)\b"

# In Thai, Chinese, Japanese and Korean a number or an id touches the words around it.
_UNSPACED = "[\u0e00-\u0eff\u2e80-\ud7af]"
_JOINS = rf"(?<={_UNSPACED})(?=[a-zA-Z\d])|(?<=[a-zA-Z\d])(?={_UNSPACED})"

_INVALID = re.compile(r"(.*?)(\d+) validation errors? for (.*)")
_PROBLEM = re.compile(r"^(?:(\S.*)\n)?  (\S.*?) \[type=(\w+)[,\]]", re.MULTILINE)
_ASIDE = re.compile(
    r"\s|$|DETAIL:|HINT:|CONTEXT:|LINE \d|\[SQL:|\[parameters:|For more information|\(Background"
)


def masked(error: str) -> str:
    """One line, with such as `<n>` and `<id>` in place of what varies."""
    first, _, rest = uncoloured(error[:_READ]).strip().partition("\n")
    if (invalid := _INVALID.match(first)) and (problems := _PROBLEM.findall(rest)):
        return _invalid(invalid, problems)[:_KEPT]
    goes_on = first.rstrip().endswith((":", "{", "["))
    lines = [first, *(line for line in rest.split("\n") if goes_on or not _ASIDE.match(line))]
    return _mask(" ".join(" ".join(lines).split()))[:_KEPT]


def shape(text: str) -> str:
    """What two `masked` texts are compared by. One id can look like a number, and the next like a word."""
    return re.sub(r"<[a-z]+>(?:[-_:/. ]?<[a-z]+>)*", "<>", text)


def _invalid(heading: re.Match[str], problems: list[tuple[str, str, str]]) -> str:
    """Pydantic's first line says only how many fields are wrong, and the rest quotes the input."""
    each = {
        # A validator's own words are all that tells its errors apart.
        f"{_mask(field)} ({_mask(said) if kind in ('value_error', 'assertion_error') else kind})".strip()
        for field, said, kind in problems
    }
    text = f"{_mask(heading[1])}{heading[3].strip()}: {', '.join(sorted(each))}"
    is_cut = int(heading[2]) > len(problems) and not any("<n>" in one for one in each)
    return f"{text}, of {heading[2]} errors" if is_cut else text


def _mask(text: str) -> str:
    return re.sub(
        _PARTS, _replace, text if text.isascii() else re.sub(_JOINS, " ", text), flags=re.IGNORECASE
    )


def _replace(found: re.Match[str]) -> str:
    group = str(found.lastgroup)
    mask, start = group.partition("_")[0], found.start(group)
    if mask == "word":
        mask = "id" if _is_id(found[0]) else ""
    elif mask == "n" and found[0] in _STATUSES:
        before, after = found.string[max(start - 20, 0) : start], found.string[found.end() :]
        mask = "n" if re.search(_COUNTED, before) or re.match(_COUNTS, after) else ""
    return f"{found.string[found.start() : start]}<{mask}>" if mask else found[0]


def _is_id(word: str) -> bool:
    """`sha256`, `line1` and `ListObjectsV2` are words."""
    numbers = re.findall(r"\d+", word)
    if numbers and (max(map(len, numbers)) > 3 or re.fullmatch("[0-9a-f]{7,}|[0-9][0-9a-f]+", word)):
        return True
    if len(numbers) > 1 and len(word) > 5:
        return True
    # Capitals fall at random in an id, and in a name only where a word begins.
    odd = re.findall(r"(?<=[a-z\d])[A-Z](?![a-z]{2})|\d[a-z]", word)
    is_random = len(odd) > 1 or len(re.findall("[aeiouy]", word.lower())) < 3
    return is_random and len(word) >= 12 and word.isascii() and not word.islower()
