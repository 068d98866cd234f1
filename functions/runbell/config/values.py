"""The kinds of value that a definition holds. Each validates to its compiled form."""

import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Annotated, Any
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, PlainValidator, WithJsonSchema

from runbell.config.problems import Invalid, closest, show, suggest
from runbell.parsing import bodies, cron, exprs
from runbell.parsing.spelling import NAME, SLACK_ADDRESS
from runbell.parsing.times import format_duration, parse_duration
from runbell.providers import NAMES

LONGEST_TEXT = 64 * 1024
_EMAIL = r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(\.[\w-]+)*"
LARGEST_ENV = 4096  # Each run reads its job and its workspace.
LARGEST_COMMAND = 8192
BUILT_IN_TOOLS = ("memory", "escalate", "emit", "propose")

_LARGEST = 10**15
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_CODE = r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*"
_WEEK = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_NUMBERS = {day[:length]: number for number, day in enumerate(_WEEK) for length in range(3, 10)}
_CLOCK = r"([0-9]{1,2})(?::([0-5][0-9]))?"
_VARIABLE = r"\$\{\w+(:-.*)?\}"


def _schema(*types: str, pattern: str | None = None) -> WithJsonSchema:
    schema: dict[str, Any] = {"type": types[0] if len(types) == 1 else list(types)}
    return WithJsonSchema(schema | ({"pattern": f"^({pattern})$|{_VARIABLE}"} if pattern else {}))


def _any_text(value: Any) -> str:
    if type(value) is int:
        return str(value)
    if not isinstance(value, str):
        raise Invalid(f"expected text, not {show(value)}", "write one value, in quotes")
    if re.search("[\ud800-\udfff]", value):
        raise Invalid("the text holds half of a surrogate pair", "write the character itself")
    if len(value.encode()) > LONGEST_TEXT:
        raise Invalid(f"the text is longer than {LONGEST_TEXT // 1024} KB", "shorten it")
    return value


def _text(value: Any) -> str:
    text = _any_text(value)
    if not text.strip():
        raise Invalid("the value is empty", "fill it in or remove the key")
    return text


def _matching(pattern: str, what: str, example: str) -> BeforeValidator:
    def validate(value: Any) -> str:
        text = _text(value)
        if len(text) > 2048 or not re.fullmatch(pattern, text):
            raise Invalid(f"{show(text)} is not {what}", f"write it like {example}")
        return text

    return BeforeValidator(validate)


def _checked(check: Callable[[str], object]) -> BeforeValidator:
    def validate(value: Any) -> str:
        text = _text(value).strip()
        check(text)
        return text

    return BeforeValidator(validate)


def name(value: Any) -> str:
    text = _text(value)
    if not re.fullmatch(NAME, text):
        fix = "use up to 63 lower-case letters, digits, - and _, starting with a letter or digit"
        if tidy := re.sub("[^a-z0-9_-]+", "-", text.lower()).strip("-_")[:63]:
            fix += f", such as {tidy!r}"
        raise Invalid(f"{show(text)} is not a valid name", fix)
    return text


def _secret_name(value: Any) -> str:
    try:
        return name(value)
    except Invalid:
        # Not quoted, as the usual mistake is to paste the secret itself.
        fix = "name it in lower-case letters, digits, - and _, and store its value with `runbell secret set`"
        raise Invalid("this is not a secret's name", fix) from None


def _address(value: Any) -> str:
    text = "slack:" if isinstance(value, dict) and "slack" in value else _text(value)
    if "://" in text or (text.startswith("slack:") and not re.fullmatch(SLACK_ADDRESS, text)):
        # Not quoted, as the usual mistake is to paste the webhook's URL.
        fix = "write slack:NAME, with no space, and store the webhook's URL with `runbell secret set NAME`"
        raise Invalid("this does not name a secret", fix)
    if not text.startswith("slack:") and (len(text) > 254 or not re.fullmatch(_EMAIL, text)):
        raise Invalid(
            f"{show(text)} is not an email address", "write it like ops@example.com, or slack:SECRET"
        )
    return text


def _duration(value: Any) -> int:
    if type(value) in (int, float):
        raise Invalid(f"{value} is not a duration, as it has no unit", "write it like 30s, 5m, 6h or 30d")
    return parse_duration(_text(value))


def at_least(least: str) -> AfterValidator:
    def validate(duration: int) -> int:
        if duration < parse_duration(least):
            raise Invalid(f"{format_duration(duration)} is too short", f"use at least {least}")
        return duration

    return AfterValidator(validate)


def between(low: int, high: int = _LARGEST) -> BeforeValidator:
    def validate(value: Any) -> int:
        if isinstance(value, str) and re.fullmatch("-?[0-9][0-9_]{0,20}", value):
            value = int(value.replace("_", ""))
        if type(value) not in (int, float) or value % 1:
            raise Invalid(f"{show(value)} is not a whole number", "write digits only, like 10")
        if not low <= value <= high:
            raise Invalid(f"{show(value)} is out of range", f"use a number from {low} to {high:,}")
        return int(value)

    return BeforeValidator(validate)


def _money(value: Any) -> int:
    text = f"{Decimal(repr(value)):f}" if type(value) in (int, float) else _text(value).removeprefix("$")
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{0,20})?|\.[0-9]{1,20}", text):
        raise Invalid(f"{show(value)} is not an amount of dollars", 'write it like 0.10, 25 or "$1200.50"')
    dollars, _, fraction = text.partition(".")
    if fraction[6:].strip("0"):
        raise Invalid(f"{text} is finer than a microdollar", "use at most six decimal places")
    return int(dollars + fraction[:6].ljust(6, "0"))


@cache
def _zones() -> list[str]:
    return sorted(available_timezones() - {"localtime"})


def _zone(text: str) -> None:
    if text != "UTC" and text not in _zones():
        cities = {zone.rpartition("/")[2].lower(): zone for zone in _zones()}
        close = cities.get(text.lower().replace(" ", "_")) or closest(text, _zones())
        fix = f"did you mean {close!r}?" if close else "use an IANA name such as Europe/London"
        raise Invalid(f"unknown time zone {show(text)}", fix)


def _time(text: str) -> None:
    try:
        year = datetime.fromisoformat(text).year
    except ValueError:
        raise Invalid(f"{show(text)} is not an ISO 8601 time", "write it like 2027-03-01T09:00:00Z") from None
    if not 1970 < year < 9999:
        raise Invalid(f"the year {year} is out of range", "use a year from 1971 to 9998")


def _provider(text: str) -> None:
    if text not in NAMES:
        raise Invalid(f"unknown provider {show(text)}", suggest(text, sorted(NAMES)))


def _tool(text: str) -> None:
    if text not in BUILT_IN_TOOLS and not re.fullmatch(_CODE, text):
        raise Invalid(f"unknown tool {show(text)}", suggest(text, BUILT_IN_TOOLS, "write module:function"))


def _glob(text: str) -> None:
    if text.startswith(("/", "!")) or ".." in text.split("/"):
        raise Invalid(f"{show(text)} is not within this file's folder", "write it like models/*.onnx")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _day(text: str) -> int:
    if text not in _DAY_NUMBERS:
        raise Invalid(f"{show(text)} is not a day", suggest(text, [day[:3] for day in _WEEK]))
    return _DAY_NUMBERS[text]


def _days(value: Any) -> list[int]:
    days: set[int] = set()
    for span in ",".join(map(_text, _listed(value))).lower().split(","):
        start, dash, end = span.partition("-")
        first, last = _day(start.strip()), _day((end if dash else start).strip())
        days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return sorted(days)


def _hours(value: Any) -> list[int]:
    text = "-".join(map(_text, _listed(value)))
    if span := re.fullmatch(f"{_CLOCK} ?- ?{_CLOCK}", text):
        start, end = (int(span[group]) * 60 + int(span[group + 1] or 0) for group in (1, 3))
        if start < 24 * 60 and end <= 24 * 60:
            return [start, end]
    raise Invalid(f"{show(text)} is not a range of hours", 'write it like "09:00-17:30" or 9-17')


def _variable(value: Any) -> str:
    text = _text(value)
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", text):
        raise Invalid(f"{show(text)} is not a variable's name", "use letters, digits and _, like SMTP_HOST")
    if text.startswith("RUNBELL_"):
        raise Invalid("names that start with RUNBELL_ are Runbell's own", "choose another")
    if text in _CREDENTIALS:
        raise Invalid("AWS keys do not belong in this file", "give the job a role, and use run.aws")
    return text


def _setting(value: Any) -> str:
    if isinstance(value, dict) and "secret" in value:
        raise Invalid("a workspace's variables take no secret", "put it in the env of a command job")
    if "\0" in (text := _any_text(value)):
        raise Invalid("a variable cannot hold the character U+0000", "delete it")
    return text


def _job_setting(value: Any) -> str | dict[str, str]:
    if not (isinstance(value, dict) and value):
        return _setting(value)
    if list(value) != ["secret"]:
        raise Invalid("expected text, or a secret", "put the value in quotes, or write {secret: NAME}")
    return {"secret": _secret_name(value["secret"])}


def _argument(value: Any) -> str:
    if "\0" in (text := _any_text(value)):
        raise Invalid("an argument cannot hold the character U+0000", "delete it")
    return text


def _arguments(value: Any) -> Any:
    if isinstance(value, list) and value:
        return value
    example = "./report.sh, --all"
    with suppress(ValueError):
        if isinstance(value, str) and re.fullmatch(r"""[\w ./=:@+'"-]{1,200}""", value):
            example = ", ".join(shlex.split(value)) or example
    fix = f"write it like [{example}]. For a pipe or a variable, put it in a script"
    raise Invalid("a command is a list of a program and its arguments, as no shell reads it", fix)


def _command(arguments: list[str]) -> list[str]:
    if not arguments[0].strip():
        raise Invalid("the program's name is empty", "fill it in")
    if (size := sum(len(each.encode()) + 1 for each in arguments)) > LARGEST_COMMAND:
        raise Invalid(f"it is {size:,} bytes, and the limit is 8 KB", "move it to a script, or to the spec")
    return arguments


def _small(env: dict[str, Any]) -> dict[str, Any]:
    if (size := sum(len(f"{name}={value}".encode()) for name, value in env.items())) > LARGEST_ENV:
        raise Invalid(f"it is {size:,} bytes, and the limit is 4 KB", "move long values to a file of the app")
    return env


def _data(value: Any) -> Any:
    try:
        size = len(bodies.dump(value))
    except bodies.BodyError as error:
        raise Invalid(str(error), "write plain JSON values") from None
    if size > LONGEST_TEXT:
        raise Invalid(f"it is {size:,} bytes as JSON, and the limit is 64 KB", "move it to a file of the app")
    return value


def one_or_many(item: Any) -> BeforeValidator:
    return BeforeValidator(_listed, json_schema_input_type=item | list[item])


Text = Annotated[str, BeforeValidator(_text)]
AnyText = Annotated[str, BeforeValidator(_any_text)]
Name = Annotated[str, BeforeValidator(name), _schema("string", pattern=NAME)]
SecretName = Annotated[str, BeforeValidator(_secret_name), _schema("string", pattern=NAME)]
Duration = Annotated[int, BeforeValidator(_duration), _schema("string", pattern="([0-9]+(ms|[dhms]))+")]
Period = Annotated[Duration, at_least("1ms")]
Money = Annotated[int, BeforeValidator(_money), _schema("number", "string", pattern=r"\$?[0-9]*\.?[0-9]*")]
Whole = Annotated[int, _schema("integer", "string", pattern="[0-9_]+")]
Count = Annotated[Whole, between(0)]
Positive = Annotated[Whole, between(1)]
Expr = Annotated[str, _checked(exprs.check)]
Cron = Annotated[str, _checked(cron.check)]
Zone = Annotated[str, _checked(_zone)]
Time = Annotated[str, _checked(_time)]
Data = Annotated[Any, AfterValidator(_data)]
Tool = Annotated[str, _checked(_tool)]
Glob = Annotated[str, _checked(_glob)]
Days = Annotated[list[int], BeforeValidator(_days), _schema("string", "array")]
Hours = Annotated[list[int], BeforeValidator(_hours), _schema("string", "array")]
Code = Annotated[str, _matching(_CODE, "module:function", "jobs:review, for review() in jobs.py")]
Class = Annotated[str, _matching(_CODE, "module:Model", "models:Verdict, for class Verdict in models.py")]
ToolName = Annotated[str, _matching(r"[\w./-]{1,128}", "a tool's name", "refund, with no module")]
Address = Annotated[str, BeforeValidator(_address)]
Header = Annotated[str, _matching("[A-Za-z0-9_.-]+", "a header's name", "X-Signature")]
Bucket = Annotated[str, _matching("[a-z0-9][a-z0-9.-]{0,62}", "a bucket's name", "acme-drops")]
Url = Annotated[str, _matching(r"https?://\S+", "a URL", "https://llm.example.com/v1")]
ModelName = Annotated[str, _matching(r"[a-z][a-z0-9/_-]*:\S+", "provider:model", "openai:gpt-4o")]
FunctionArn = Annotated[
    str,
    _matching(
        r"arn:aws[a-z-]*:lambda:[a-z0-9-]+:[0-9]{12}:function:[\w.-]+(:[\w$.-]+)?",
        "a function's ARN",
        "arn:aws:lambda:eu-west-1:123456789012:function:report",
    ),
]
RoleArn = Annotated[
    str,
    _matching(
        r"arn:aws[a-z-]*:iam::[0-9]{12}:role/[\w+=,.@/-]+",
        "a role's ARN",
        "arn:aws:iam::123456789012:role/payables",
    ),
]
Env = Annotated[
    dict[
        Annotated[str, BeforeValidator(_variable)],
        Annotated[str, BeforeValidator(_setting), _schema("string", "number", "boolean")],
    ],
    AfterValidator(_small),
]
_SECRET = {
    "type": "object",
    "properties": {"secret": {"type": "string"}},
    "required": ["secret"],
    "additionalProperties": False,
}
JobEnv = Annotated[
    dict[
        Annotated[str, BeforeValidator(_variable)],
        Annotated[
            str | dict[str, str],
            PlainValidator(_job_setting),
            WithJsonSchema({"anyOf": [{"type": ["string", "number", "boolean"]}, _SECRET]}),
        ],
    ],
    AfterValidator(_small),
]
Command = Annotated[
    list[Annotated[str, BeforeValidator(_argument), _schema("string", "number", "boolean")]],
    BeforeValidator(_arguments),
    AfterValidator(_command),
]
Texts = Annotated[list[Text], one_or_many(Text)]
Addresses = Annotated[list[Address], one_or_many(Address)]
Names = Annotated[list[Name], one_or_many(Name)]
ToolNames = Annotated[list[ToolName], one_or_many(ToolName)]
SecretNames = Annotated[list[SecretName], one_or_many(SecretName)]
Provider = Annotated[
    str,
    _checked(_provider),
    WithJsonSchema({"type": "string", "anyOf": [{"enum": sorted(NAMES)}, {"pattern": _VARIABLE}]}),
]
