"""The shape of an example: what its run is given, and what is expected of it."""

import base64
import binascii
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from runbell.config.problems import show, suggest
from runbell.core.store import keys, states
from runbell.parsing import bodies
from runbell.parsing.draft import MAX_BODY, Draft
from runbell.parsing.times import parse_time

_OUTCOME = {"status", "reason", "result"}
_STATUSES = (*states.ENDED, "waiting")
_FORMAT = r"^(json|form|text|payload|cloudevent|multipart)(;.*)?$"


def _time(text: str) -> str:
    parse_time(text)
    return text


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except binascii.Error:
        raise ValueError("this is not base64") from None


Time = Annotated[str, AfterValidator(_time)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    _passed_over: ClassVar[frozenset[str]] = frozenset()

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name in sorted(given.keys() - cls.model_fields.keys() - cls._passed_over):
            raise ValueError(f"unknown key {show(name)}: {suggest(name, cls.model_fields, 'remove it')}")
        return {name: value for name, value in given.items() if name not in cls._passed_over}


class Content(_Strict):
    """Bytes, written in one of three ways."""

    text: str | None = None
    base64: str | None = None
    path: str | None = None
    """From the example's own folder."""

    @classmethod
    def of(cls, raw: bytes) -> Self:
        try:
            if "\0" not in (text := raw.decode()):
                return cls(text=text)
        except UnicodeDecodeError:
            pass
        return cls(base64=base64.b64encode(raw).decode())

    @field_validator("path")
    @classmethod
    def _from_its_folder(cls, path: str | None, info: ValidationInfo) -> str | None:
        return path and str(Path((info.context or {}).get("folder", ""), path))

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if [self.text, self.base64, self.path].count(None) != 2:
            raise ValueError("give exactly one of `text`, `base64` and `path`")
        return self

    def read(self) -> bytes:
        if self.path is None:
            return _decoded(self.base64 or "") if self.text is None else self.text.encode()
        try:
            return Path(self.path).read_bytes()
        except OSError as error:
            raise ValueError(f"cannot read {self.path} ({error.strerror})") from None


class Event(_Strict):
    # So that an event copied from a past run can be used as it is.
    _passed_over = frozenset({"ref", "received_at", "parent_run", "runs", "triggers"})

    source: str | None = None
    """For a schedule or a manual run, the trigger."""
    type: str | None = None
    id: str | None = None
    version: str | None = None
    time: Time | None = None
    entity: str | None = None
    origin: str | None = None
    fingerprint: str | None = None
    correlation_id: str | None = None
    causation_id: str | None = None
    depth: int = Field(0, ge=0, le=999_999)
    data: Any = None
    body: Content | None = None
    """In place of `data`, where the very bytes matter."""
    format: str = Field("json", pattern=_FORMAT)
    attachments: list[Content] = []
    """What `run.attachment` gives for each of `data.attachments`."""
    file: Content | None = None
    """What is in the bucket at `data.bucket` and `data.key`."""

    @model_validator(mode="after")
    def _one_payload(self) -> Self:
        if self.body is not None and "data" in self.model_fields_set:
            raise ValueError("give `data` or `body`, not both")
        if self.body is None and self.format != "json":
            raise ValueError("`format` says how to read a `body`, and there is none")
        return self

    def draft(self, default_type: str) -> Draft:
        body = bodies.dump(self.data) if self.body is None else self.body.read()
        if len(body) > MAX_BODY:
            raise ValueError(f"an event's body is {len(body):,} bytes, and the limit is 4 MB")
        try:
            data = self.data if self.body is None else bodies.parse(body, self.format)
        except (LookupError, AttributeError):
            raise ValueError(f"the body cannot be read in the format {self.format!r}") from None
        named = self.model_dump(exclude={"source", "type", "time", "data", "body", "attachments", "file"})
        time = None if self.time is None else parse_time(self.time)
        return Draft(self.type or default_type, body, data, time=time, **named)


class Later(Event):
    """An event that comes after the run's own, for `run.wait`."""

    source: str


class Answer(_Strict):
    value: Any
    by: str = "example"
    at: Time | None = None


class Case(_Strict):
    item: Any = None
    status: states.Status = "succeeded"
    reason: str | None = None
    result: Any = None
    error: str | None = None
    run: str | None = None


class Call(_Strict):
    """A durable call that is kept already. A wait with no `event`, or an ask with no `answer`, timed out."""

    name: str
    kind: states.CallKind = "step"
    within: list[str] = []
    awaited: bool = False
    result: Any = None
    event: Later | None = None
    answer: Answer | None = None
    cases: list[Case] = []

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        for key, kind in {"result": "step", "event": "wait", "answer": "ask", "cases": "map"}.items():
            if key in self.model_fields_set and self.kind != kind:
                raise ValueError(f"`{key}` needs `kind: {kind}`")
        return self


class Action(_Strict):
    """A `run.once` or `run.idempotent` that has happened."""

    key: str
    result: Any = None
    awaited: bool = False


class Trigger(_Strict):
    """One that runbell.yaml may lack, as it was made through the API or has been archived."""

    name: str
    prompt: str | None = None
    timeout: str | int | float | None = None


class Given(_Strict):
    description: str | None = None
    trigger: str | Trigger | None = None
    run_id: str | None = None
    now: Time | None = None
    last_success_at: Time | None = None
    memory: dict[str, Any] = {}
    earlier: list[Event] = []
    """Each is run to its end first."""
    event: Event
    burst: list[Event] = []
    """The others that a debounce gave the run."""
    steps: list[Call] = []
    actions: list[Action] = []
    events: list[Later] = []
    answers: dict[str, Any] = {}
    """By the name of the call that asks."""

    @field_validator("run_id")
    @classmethod
    def _is_id(cls, text: str | None) -> str | None:
        if text is not None and not keys.is_id(text):
            raise ValueError("this is not a run's id: remove it")
        return text

    @field_validator("trigger", mode="before")
    @classmethod
    def _one_error(cls, given: Any) -> Any:
        """A union would also complain that it is not text."""
        return Trigger.model_validate(given) if isinstance(given, dict) else given


class Example(Given):
    expect: Any = None
    expect_part: Any = None
    expect_text: Any = None
    act: list[str] = ["*"]
    """The keys, or globs of them, of the actions that `runbell test` may really take."""

    @property
    def expectations(self) -> set[str]:
        """Those that it has. `expect: null` is one."""
        return self.model_fields_set & {"expect", "expect_part", "expect_text"}

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if not self.expectations:
            raise ValueError("expect is missing: add `expect`, `expect_part` or `expect_text`")
        return self

    @field_validator("expect_part")
    @classmethod
    def _is_a_part(cls, part: Any) -> Any:
        if not isinstance(part, dict | list) or not part:
            raise ValueError("give at least one key or item that the result must have")
        return part

    @field_validator("expect_text")
    @classmethod
    def _is_text(cls, wanted: Any) -> Any:
        if isinstance(wanted, dict | list) and wanted:
            for each in wanted.values() if isinstance(wanted, dict) else wanted:
                cls._is_text(each)
        elif not isinstance(wanted, str) or not wanted.strip():
            raise ValueError("give text that is not empty, with a number in quotes")
        return wanted

    @property
    def outcome(self) -> dict[str, Any]:
        """The fields of the run that must be so. Unless it says otherwise, the run must succeed."""
        expect = self.expect if "expect" in self.expectations else {"status": "succeeded"}
        named = isinstance(expect, dict) and expect and expect.keys() <= _OUTCOME
        if not named or expect.get("status", "succeeded") not in _STATUSES:
            expect = {"result": expect}
        return dict(expect) if expect.get("reason") else {"status": "succeeded", **expect}
