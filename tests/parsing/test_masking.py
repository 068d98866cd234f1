"""Errors as the libraries really word them: which have one cause, and which do not."""

import datetime
import decimal
import errno
import json
import os
import subprocess
import uuid
from itertools import combinations

import httpx2
import pytest
from botocore.exceptions import ClientError, EndpointConnectionError, ParamValidationError
from pydantic import BaseModel, field_validator

from runbell.jobs.attempt import MAX_ERROR
from runbell.parsing import masking
from runbell.runtime import raised


class Line(BaseModel):
    sku: str


class Order(BaseModel):
    total: int = 1
    currency: str = "EUR"
    address_line1: str = ""
    address_line2: str = ""
    lines: list[Line] = []

    @field_validator("currency")
    @classmethod
    def _known(cls, value):
        if value != "EUR":
            raise ValueError("it is blank" if not value.strip() else "it is not traded")
        return value


def caught(fn, *args, **kwargs):
    with pytest.raises(Exception) as found:
        fn(*args, **kwargs)
    return found.value


def http(status, url):
    return caught(httpx2.Response(status, request=httpx2.Request("GET", url)).raise_for_status)


def aws(code, operation, message):
    return ClientError({"Error": {"Code": code, "Message": message}}, operation)


def os_error(number, *path):
    return OSError(number, os.strerror(number), *path)


def each(template, *values):
    return [template.format(value) for value in values]


UUIDS = [uuid.UUID(int=(n * 0x9E3779B97F4A7C15F39CC0605CEDC835) % 2**128) for n in (1, 2)]
ORDERS = (7, 200, 404, 429, 503, 123456)
DENIED = "User: arn:aws:sts::{0}:assumed-role/worker/w-{0} is not authorized to perform: {1}"
# Within a row all are one cause, and no two rows are.
CAUSES = [
    *([KeyError(key)] for key in ("address_line1", "address_line2", "sha256", "md5", "billing_currency")),
    *([KeyError(key)] for key in ("address_line_1", "address_line_2", "shippingAddressId", "user_id", "s3")),
    [KeyError(key) for key in ("cus_NffrFeUfNV2Hib", "cus_QpzKxwTTabcdef", "cus_9s6XKzkNRiz8i3", "cus_17")],
    [KeyError(key) for key in ("ada@example.com", "bo+x@example.org", *map(str, UUIDS))],
    [caught(int, text) for text in ("abc", "12,50", "")],
    [caught(float, text) for text in ("abc", "n/a")],
    [caught(decimal.Decimal, text) for text in ("abc", "1,0")],
    [caught(datetime.date.fromisoformat, text) for text in ("soon", "01/02/2027")],
    [caught(datetime.datetime.strptime, text, "%Y") for text in ("soon", "later")],
    [caught(json.loads, text) for text in ("", "\n\n  <html>", " " * 403 + "x")],
    [caught(json.loads, '{"a" 1}')],
    [caught(bytes.decode, raw) for raw in (b"\xff", b"abc\xfe")],
    *([caught(getattr, None, name)] for name in ("get", "items")),
    *([caught(__import__, name)] for name in ("no_such_pandas", "no_such_psycopg2")),
    [os_error(errno.ENOENT, path) for path in ("/data/acme.csv", "/data/globex-2027.csv")],
    [os_error(errno.ENOENT, "/app/config.yaml")],
    *([os_error(number)] for number in (errno.ECONNREFUSED, errno.ECONNRESET, errno.ENOSPC)),
    *([f"OSError: [Errno {number}] failed"] for number in (-2, -3, 111)),
    *(
        [http(status, f"https://erp.example.com/orders/{order}?page={order}") for order in (*ORDERS, *UUIDS)]
        for status in (400, 401, 404, 429, 500, 503)
    ),
    [http(503, "https://bank.example.com/orders/7?page=1")],
    [http(404, f"https://api.example.com/users/{name}/keys") for name in ("ada", "bo")],
    *([aws(code, "GetObject", "No")] for code in ("NoSuchKey", "AccessDenied", "403", "404")),
    *(
        [aws("AccessDenied", operation, "No")]
        for operation in ("ListObjectsV2", "PutObject", "GetDBInstanceID")
    ),
    *(
        [
            aws("AccessDenied", "Query", DENIED.format(account, action))
            for account in (111122223333, 444455556666)
        ]
        for action in ("dynamodb:Query", "kms:Decrypt")
    ),
    [aws("Throttling", "Send", f"Slow down (Request ID: {id})") for id in ("4442587FB7D0A2F9", *UUIDS)],
    *(
        [ParamValidationError(report=f'Missing required parameter in input: "{name}"')]
        for name in ("Bucket", "Key")
    ),
    [EndpointConnectionError(endpoint_url=f"http://{at}/") for at in ("10.0.0.7:443", "10.9.8.1:8000")],
    [caught(Order, total=value) for value in ("abc", "a [type=missing] b")],
    [caught(Order, total=None)],
    *(
        [caught(Order, **{field: value}) for value in (5, {"a": 1})]
        for field in ("address_line1", "address_line2")
    ),
    [caught(Order, lines=lines) for lines in ([{}], [{"sku": "a"}, {"n": 1}], [{}] * 30)],
    [caught(Order, lines=[{"sku": 1}])],
    [caught(Order, lines=[{}], total="x")],
    *([caught(Order, currency=value)] for value in (" ", "XYZ")),
    [caught(Line)],
    *(
        [subprocess.CalledProcessError(status, ["git", "checkout", sha]) for sha in ("3f2b8a1", "abcdef0")]
        for status in (1, 128)
    ),
    *([f"the command exited with status {status}: no"] for status in (1, 2, 127)),
    *([f"the command exited with status 1: curl: ({code}) failed"] for code in (6, 7)),
    ["the command exited with status 1: \x1b[31mfatal\x1b[0m", "the command exited with status 1: fatal"],
    *(each(f"ApiError: status_code={status}, order {{}}", *ORDERS) for status in (200, 400, 429)),
    *(
        each(f"RuntimeError: the call failed with {status} after {{}}s", 1.5, 429, 30)
        for status in (401, 503)
    ),
    *([f"stripe {status}"] for status in (402, 429)),
    *([f"upload failed\nstatus {status}"] for status in (400, 500)),
    *([f'ApiError: {{"code": {code}}}'] for code in (20003, 21211)),
    *([f"OperationalError: ({code}, 'no')"] for code in (1045, 2006)),
    *([f"DatabaseError: ORA-{code}: no"] for code in ("00942", "01017")),
    *([f'UndefinedColumn: column "{name}" does not exist'] for name in ("total", "tax")),
    *([f"missing field {name!r}"] for name in ("email", "phone")),
    *([f"{name}Error: no"] for name in ("OAuth2", "Base64", "Http2Stream1")),
    *([f"the account {state}"] for state in ("Suspended", "Closed")),
    each("UniqueViolation: duplicate key\nDETAIL:  Key (name)=({}) already exists.", "ada", "bo"),
    *([f"the error message {said!r}"] for said in ("declined", "expired")),
    *([f"event {kind!r} has no handler"] for kind in ("invoice.paid", "invoice.void")),
    *([f"gave up after {status} from the server"] for status in (429, 500)),
    *([f"client {status}"] for status in (400, 404)),
    *([KeyError(key)] for key in ("iso8601", "iso3166", "address_1", "address_2")),
    [KeyError(key) for key in ORDERS],
    each("no contract for {}", "'Acme'", "Ada Lovelace", "'Globex Ltd'"),
    each("unknown user: {}", "ada", "bo"),
    [os_error(errno.EACCES, f"/tmp/{name}/out.json") for name in ("tmpab_x9k2q", "tmpqwertyui")],
    each("no customer {!r}", "Ada Lovelace", "bo"),
    each("unknown supplier {} on the invoice", "Acme Ltd", "Globex", "Müller Bau"),
    each("invoice {} is overdue", "INV-0042", "A17", 404, "2027/17"),
    each("{} is over the limit", "$1,400.00", "$429", "$3"),
    each("the total {} does not match", "14400.00", "-5", "503"),
    each(
        "no answer since {}", "2027-01-01T00:00:00Z", "2027-02-03 04:05:06+01:00", "Mon, 04 Jan 2027 10:00:00"
    ),
    *([said.format(status)] for said in ("POST /labels -> {}", "HTTP_{}") for status in (422, 502)),
    *(
        each(said, 12, 9876)
        for said in (
            "注文{}が見つかりません",
            "顧客{}の住所がありません",
            "订单{}已取消",
            "주문{}이 없습니다",
        )
    ),
    *(each(said, "a@example.com", "bo@example.org") for said in ("{}は無効です", "{}は退会済みです")),
    each("E: bad\n  line {}", "one", "two"),
]


def text(error):
    return masking.masked((error if isinstance(error, str) else raised.describe(error))[:MAX_ERROR])


def test_what_differs_only_by_an_id_name_address_time_or_amount_is_one_cause():
    split = [{*map(text, row)} for row in CAUSES if len({masking.shape(text(one)) for one in row}) > 1]
    assert split == []


def test_statuses_errnos_keys_fields_and_types_tell_causes_apart():
    texts = [text(row[0]) for row in CAUSES]
    assert [pair for pair in combinations(texts, 2) if len({*map(masking.shape, pair)}) == 1] == []


def test_a_validation_error_reads_as_its_fields():
    said = text(caught(Order, lines=[{}, {}], total="x"))
    assert said == "ValidationError: Order: lines.<n>.sku (missing), total (int_parsing)"
