"""The real HTTP client, against receivers on loopback."""

import ssl
import threading
import time
from datetime import UTC, datetime, timedelta
from http.client import HTTPException

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from runbell.core.delivery import addresses, network
from runbell.core.delivery.network import Answer, Network
from tests.core.delivery.servers import serving


def post(url, seconds=20):
    """Whatever the URL's host, this connects to loopback, as if the guard had passed that address."""
    return Network(seconds).post(addresses.parse(url, local=True), ["127.0.0.1"], {"webhook-id": "1"}, b"{}")


def raw(text):
    return lambda request: request.wfile.write(text.encode()) and None


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=bank.example"), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("bank.example")]), False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "bank.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    return tmp_path / "bank.pem"


def test_it_connects_to_the_checked_address_and_verifies_the_name(certificate, monkeypatch):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    with serving(lambda request: 204, tls) as server:
        authority = f"bank.example:{server.server_port}"
        with pytest.raises(ssl.SSLCertVerificationError):
            post(f"https://{authority}/")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with pytest.raises(ssl.SSLCertVerificationError) as caught:
            post(f"https://other.example:{server.server_port}/")
        assert post(f"https://{authority}/pay?a=b") == Answer(204)
    assert [(each.headers.get_all("host"), each.path, each.body) for each in server.got] == [
        ([authority], "/pay?a=b", b"{}")
    ]
    assert "example" in str(caught.value)
    assert "example" not in network.describe(caught.value)


def test_neither_a_redirect_nor_a_proxy_takes_it_elsewhere(monkeypatch):
    with serving(lambda request: 200) as elsewhere:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, elsewhere.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with serving(
            raw(f"HTTP/1.1 307 Go\r\nLocation: {elsewhere.url}\r\nRetry-After: 7\r\n\r\n")
        ) as server:
            assert post(server.url) == Answer(307, "7")
    assert elsewhere.got == []


def test_an_endless_answer_is_not_read():
    written, ended = [], threading.Event()

    def flood(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        try:
            while len(written) < 500:
                written.append(request.wfile.write(bytes(2**20)))
        finally:
            ended.set()

    with serving(flood) as server:
        assert post(server.url) == Answer(200)
        assert ended.wait(20)
    assert len(written) < 50  # The kernel's buffers take a few megabytes.


def test_an_answer_that_drips_is_cut_off():
    def drip(request):
        for byte in b"HTTP/1.1" + b" " * 1000 + b"200 OK\r\n\r\n":
            request.wfile.write(bytes([byte]))
            time.sleep(0.02)

    with serving(drip) as server, pytest.raises(TimeoutError):
        post(server.url, seconds=0.3)


@pytest.mark.parametrize("text", ["", "hello\r\n", "HTTP/1.1 200 OK\r\n" + "a: b\r\n" * 200])
def test_what_is_not_http_is_no_answer(text):
    with (
        serving(raw(text) if text else lambda request: None) as server,
        pytest.raises((OSError, HTTPException)),
    ):
        post(server.url)
