"""Requests to a Runbell. A credential goes only over https or to loopback, and never follows a redirect."""

import ipaddress
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from urllib.request import getproxies, proxy_bypass

import httpx2

from runbell.cli.errors import Failure, Forbidden, NotFound, Unauthorized, Unreachable, UsageError

START_ONE = " Start `runbell dev`, or aim with --stack or RUNBELL_URL."
MAY_BE_DONE = " It may have done the work: look first."
_TIMEOUT = 40  # API Gateway gives up after 30 s.
_BUSY = (429, 502, 503, 504)
_RETRY_SECONDS = (0, 0.5, 1)
_ERRORS = {401: Unauthorized, 403: Forbidden, 404: NotFound, 429: Unreachable}


def base_url(text: str) -> str:
    url = httpx2.URL()
    with suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(text.strip())
    malformed = url.userinfo or url.query or url.fragment or (url.port or 0) > 65535
    if url.scheme not in ("http", "https") or not url.host or malformed:
        raise UsageError("RUNBELL_URL must be like https://HOST or http://127.0.0.1:8080.")
    if url.scheme == "http" and not _is_loopback(url.host):
        raise UsageError(f"Nothing was sent: {url} is plain http to another machine. Use https.")
    return str(url).rstrip("/")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


@cache
def _client(scheme: str, host: str) -> httpx2.Client:
    # Left to choose, httpx would send plain http for loopback, token and all, through HTTP_PROXY.
    proxy = None if _is_loopback(host) or proxy_bypass(host) else getproxies().get("https")
    # Loading the certificate authorities is slow, and plain http has no use for them.
    transport = httpx2.HTTPTransport(proxy=proxy, verify=scheme != "http")
    return httpx2.Client(transport=transport)


def request(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None,
    repeatable: bool = False,
    timeout: float = _TIMEOUT,
) -> httpx2.Response:
    """Returns a successful reply. A `repeatable` request is tried again while the server is busy."""
    to, fields = httpx2.URL(url), httpx2.Headers(headers, encoding="latin-1")
    patience = httpx2.Timeout(timeout, connect=min(timeout, 5))
    server = f"{to.scheme}://{to.netloc.decode()}"
    try:
        for wait in (*_RETRY_SECONDS, None):
            reply = _client(to.scheme, to.host).request(
                method, to, headers=fields, content=body, timeout=patience
            )
            if wait is None or not repeatable or reply.status_code not in _BUSY:
                break
            time.sleep(wait)
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        cause = str(error).split("] ", 1)[-1]  # Less its `[Errno 111]`.
        fix = START_ONE if to.scheme == "http" else ""
        raise Unreachable(f"Cannot reach {server}: {cause}.{fix}") from None
    except (ValueError, ImportError, httpx2.InvalidURL):
        raise Unreachable(f"Cannot reach {server}: HTTPS_PROXY is not an http or https URL.") from None
    except httpx2.HTTPError:
        fix = " Try again." if repeatable else MAY_BE_DONE
        raise Unreachable(f"{server} did not answer.{fix}") from None
    if not reply.is_success:
        raise _failure(server, reply)
    return reply


def _failure(server: str, reply: httpx2.Response) -> Failure:
    status = reply.status_code
    error = Unreachable if status >= 500 else _ERRORS.get(status, Failure)
    with suppress(ValueError, RecursionError):
        match reply.json():
            case {"error": {"message": str(message)}} if status < 500:
                return error(message)
            case {"error": {"message": str(message)}} | {"message": str(message)}:
                return error(f"{server} answered {status}: {message[:300]}")
    return Unreachable(f"{server} answered {status}, and not as Runbell does. Check the URL.")
