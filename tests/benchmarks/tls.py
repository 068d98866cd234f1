"""TLS in front of the emulator, so that a function pays for its certificates and handshakes as on AWS."""

import asyncio
import ssl
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit


async def _pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await reader.read(65536):
            writer.write(chunk)
    writer.close()


@contextmanager
def in_front_of(url: str, folder: Path) -> Iterator[tuple[str, str]]:
    """Gives the https URL, and the certificate that a client must add to those that it trusts."""
    key, certificate, behind = folder / "tls.key", folder / "tls.pem", urlsplit(url)
    names = ["-subj", "/CN=emulator", "-addext", f"subjectAltName=IP:{behind.hostname}"]
    making = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate]
    subprocess.run([*making, *names], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)

    async def relay(asked: asyncio.StreamReader, answering: asyncio.StreamWriter) -> None:
        answered, asking = await asyncio.open_connection(behind.hostname, behind.port)
        await asyncio.gather(_pass_on(asked, asking), _pass_on(answered, answering))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(relay, behind.hostname, 0, ssl=context))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"https://{behind.hostname}:{server.sockets[0].getsockname()[1]}", certificate.read_text()
    finally:
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)
