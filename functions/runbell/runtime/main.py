"""A job's process. It obeys the orders that come on its socket, one at a time, until it is killed."""

import faulthandler
import itertools
import json
import os
import socket
import sys
import threading
from contextlib import suppress

from runbell.runtime import imports, loop, orders, raised, streams, unattended
from runbell.runtime.link import Link, Message
from runbell.runtime.protocol import SHOW_STACKS, frame


class _Channel:
    def __init__(self, fd: int) -> None:
        self._socket = socket.socket(fileno=fd)
        self._socket.set_inheritable(False)
        self._lines, self._numbers = self._socket.makefile("rb"), itertools.count()

    def send(self, message: Message) -> None:
        self._socket.sendall(frame(message))

    def exchange(self, request: Message) -> Message:
        self.send(request | {"number": (number := next(self._numbers))})
        return self.receive(number)

    def receive(self, number: int | None) -> Message:
        """Passes over what is left of an exchange that a signal interrupted. An order has no number."""
        for line in self._lines:
            with suppress(ValueError):
                if isinstance(message := json.loads(line), dict) and message.get("number", -1) == number:
                    return message
        os._exit(0)


def main() -> None:
    fd, sys.argv[:] = int(sys.argv[1]), ["runbell"]  # A job may parse them.
    try:
        _serve(fd)
    except BaseException as error:
        streams.write(raised.trace(error))
    finally:
        os._exit(1)  # An ordinary exit would wait for the job's threads and children.


def _serve(fd: int) -> None:
    channel, output, pid, folder = _Channel(fd), os.dup(1), os.getpid(), os.getcwd()
    faulthandler.enable(output)
    faulthandler.register(SHOW_STACKS, output)
    streams.take_root_logger()

    def imported() -> None:
        nonlocal folder
        folder = os.getcwd()
        imports.note()

    while True:
        order, link = channel.receive(None)["order"], Link(channel.exchange)
        unattended.pass_over_breakpoints(order)
        with streams.writing_to(output):
            ending = orders.obey(order, link, imported)
        if os.getpid() != pid:  # The job forked, and this copy returned too.
            os._exit(0)
        link.close()
        imports.note()
        os.chdir(folder if os.path.isdir(folder) else order["folder"])
        # Ending this process is what stops a command's children and removes its scratch folder.
        spoilt = loop.has_cancelled or "command" in order
        channel.send({"ending": ending, "spoilt": spoilt, "threads": threading.active_count()})
