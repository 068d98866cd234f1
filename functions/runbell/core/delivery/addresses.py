"""The address guard: which URLs and IP addresses a delivery may go to. No refusal quotes either."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network

from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from runbell.core.store.errors import Refused

Resolver = Callable[[str, int], list[str]]
"""The addresses of a host and port. Raises `OSError` if there are none."""

MAX_URL = 4096
"""As much as KMS encrypts in one call."""
_LOOPBACK = "127.0.0.1"
_NAME = re.compile(r"(?=.{1,253}$)([a-z0-9_-]{1,63}\.)+[a-z][a-z0-9-]{0,62}")
_PRIVATE_NAMES = (".localhost", ".localdomain", ".local", ".internal", ".home.arpa")
# IPv4-mapped and NAT64 addresses are outside this, whatever IPv4 address they carry.
_UNICAST_V6 = ip_network("2000::/3")
# `is_global` passes some of these, and which depends on Python's patch level. 2002::/16 is 6to4.
_SPECIAL = [
    ip_network(each)
    for each in ("192.0.0.0/24", "192.88.99.0/24", "224.0.0.0/4", "2001::/23", "2002::/16", "3fff::/20")
]


class NotPublic(Refused):
    pass


@dataclass(frozen=True)
class Target:
    url: str = field(repr=False)
    tls: bool
    host: str = field(repr=False)
    port: int
    authority: str = field(repr=False)
    path: str = field(repr=False)


def is_public(text: str) -> bool:
    address = ip_address(text)
    if address.version == 6 and (address not in _UNICAST_V6 or "%" in text):
        return False
    return address.is_global and not any(address in network for network in _SPECIAL)


def _is_address(host: str) -> bool:
    with suppress(ValueError):
        return bool(ip_address(host))
    return False


def parse(url: str, *, local: bool) -> Target:
    """The one reading of a URL, for the check and for the request. It looks nothing up."""
    if len(url.encode(errors="replace")) > MAX_URL:
        raise NotPublic(f"the URL is longer than {MAX_URL:,} bytes")
    if not re.fullmatch(r"[!-\[\]-~]+", url):
        raise NotPublic(
            "the URL must be ASCII, with no space or backslash: "
            "percent-encode its path, and write an international name in its xn-- form"
        )
    try:
        parts = parse_url(url)
    except LocationParseError:
        raise NotPublic("the URL has a malformed host or port") from None
    host = (parts.host or "").strip("[]")
    loopback = local and (parts.scheme, host) == ("http", _LOOPBACK)
    if parts.scheme != "https" and not loopback:
        raise NotPublic("the URL must start with https://" + (f" or http://{_LOOPBACK}" if local else ""))
    if parts.auth is not None:
        raise NotPublic("the URL must not hold a user name or password: deliveries are signed instead")
    if parts.port == 0:
        raise NotPublic("the URL's port must be from 1 to 65535")
    if not loopback:
        _check_host(host.removesuffix("."))
    port = parts.port or (80 if loopback else 443)
    return Target(url, not loopback, host, port, parts.netloc or host, parts.request_uri)


def _check_host(host: str) -> None:
    if _is_address(host):
        if not is_public(host):
            raise NotPublic("the URL's address is not public")
    # A name's last label starts with a letter, which rules out 2130706433, 0x7f.1 and 0177.0.0.1.
    elif not _NAME.fullmatch(host) or host.endswith(_PRIVATE_NAMES):
        raise NotPublic("the URL's host must be a public name, or a public address in its usual spelling")


def resolve(target: Target, resolver: Resolver) -> list[str]:
    """The only addresses that may be connected to. One that is not public spoils them all."""
    if _is_address(target.host):
        return [target.host]
    found = resolver(target.host, target.port)
    if not all(map(is_public, found)):
        raise NotPublic("the URL's host resolves to an address that is not public")
    return found
