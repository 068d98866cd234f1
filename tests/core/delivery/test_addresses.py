"""The guard, with a fake resolver. No socket is opened."""

import pytest

from runbell.core.delivery import addresses

pytestmark = pytest.mark.usefixtures("no_sockets")

PUBLIC = ["93.184.215.14", "2606:2800:21f:cb07:6820:80da:af6b:8b2c"]
PRIVATE = """
    127.0.0.1 127.9.9.9 0.0.0.0 10.0.0.1 172.16.0.1 192.168.1.1 169.254.0.9 100.64.0.1 192.0.0.8 192.0.2.1
    192.88.99.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1
    ::ffff:93.184.215.14 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1 2001:db8::1 3fff::1 fe80::1 fec0::1
    fd00::1 ff0e::1
""".split()  # noqa: SIM905


def refusal(url, found=PUBLIC, local=False):
    with pytest.raises(addresses.NotPublic) as caught:
        addresses.resolve(addresses.parse(url, local=local), lambda host, port: found)
    return str(caught.value)


@pytest.mark.parametrize("address", PRIVATE)
def test_a_private_address_is_refused_written_out_or_behind_a_name(address):
    literal = f"[{address}]" if ":" in address else address
    assert "not public" in refusal(f"https://{literal}/")
    assert "not public" in refusal("https://a.example/", [*PUBLIC, address])


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        *((f"https://{host}/", "host") for host in ("2130706433", "0x7f000001", "0x7f.1", "0177.0.0.1")),
        *(
            (f"https://{host}/", "host")
            for host in ("127.1", "1.2.3.4.5", "a..example", "a" * 64 + ".example")
        ),
        *((f"https://{host}/", "host") for host in ("localhost", "LOCALHOST.", "a.localhost", "db.internal")),
        *(
            (f"https://{host}/", "host")
            for host in ("", "[::1", "a.example:99999", "a.example:x", "intranet")
        ),
        ("https://127.0.0.1./", "not public"),
        ("https://%31%32%37.0.0.1/", "public"),
        ("https://[2606:2800::1%25eth0]/", "not public"),
        ("https://a.example:0/", "port"),
        ("https://user:pass@a.example/", "user name"),
        ("https://a.example@10.0.0.1/", "user name"),
        ("https://a.example\\@10.0.0.1/", "backslash"),
        ("https://a.example/x\r\nHost: b", "space"),
        ("https://bücher.example/", "xn--"),
        ("https://a.example/" + "x" * 4096, "4,096"),
        *(
            (url, "https://")
            for url in ("http://a.example/", "ftp://a.example/", "a.example", "http://127.0.0.1")
        ),
    ],
    ids=lambda each: each[:40],
)
def test_a_refusal_names_its_cause_and_not_the_url(url, cause):
    message = refusal(url)
    assert cause in message
    assert "example" not in message


@pytest.mark.parametrize(
    ("url", "host", "port", "authority", "path"),
    [
        ("HTTPS://Hooks.Example", "hooks.example", 443, "hooks.example", "/"),
        ("https://a.example.:8443/a%2Fb?c=d#e", "a.example.", 8443, "a.example.:8443", "/a%2Fb?c=d"),
        ("https://xn--bcher-kva.xn--p1ai/", "xn--bcher-kva.xn--p1ai", 443, "xn--bcher-kva.xn--p1ai", "/"),
        ("https://[2606:2800::1]:444/", "2606:2800::1", 444, "[2606:2800::1]:444", "/"),
    ],
)
def test_a_public_url_is_read_once_for_the_check_and_the_request(url, host, port, authority, path):
    target = addresses.parse(url, local=False)
    assert (target.host, target.port, target.authority, target.path) == (host, port, authority, path)
    assert addresses.resolve(target, lambda host, port: PUBLIC) == ([host] if ":" in host else PUBLIC)


def test_a_local_stack_gains_one_address_and_no_other():
    target = addresses.parse("http://127.0.0.1:5678/x", local=True)
    assert (target.tls, addresses.resolve(target, None)) == (False, ["127.0.0.1"])
    for url in ("http://localhost/", "http://127.0.0.2/", "http://127.0.0.1.example/", "https://10.0.0.1/"):
        assert refusal(url, local=True)
    assert "not public" in refusal("https://a.example/", ["127.0.0.1"], local=True)
