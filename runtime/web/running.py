"""Running a web app behind the guard, until the process is told to stop."""

from __future__ import annotations

import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ipaddress import ip_address

import uvicorn
from starlette.types import ASGIApp

from ..errors import InputError, one_line
from .guard import Guard

MAX_SHUTDOWN_SECONDS = 60


def run(
    app: ASGIApp,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    on_ready: Callable[[str], object] | None = None,
) -> None:
    """Serve `app` behind `Guard`. On SIGTERM or Ctrl+C, finish the calls in progress and return.

    Args:
        port: 0 takes any free port.
        on_ready: Called once requests are being answered, with an address such as "http://127.0.0.1:8000". It has no
            token in it. The call is made on the event loop, so it must not block.

    Raises:
        InputError: The address is not loopback and there is no token, or it cannot be listened on.
    """
    config = uvicorn.Config(
        Guard(app, host=host, token=token),
        log_level="warning",
        access_log=False,  # It would record ?token=.
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=MAX_SHUTDOWN_SECONDS,
    )

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if self.started and on_ready is not None:
                on_ready(_url(listener))

    server = Server(config)
    with _listen(host, port) as listener, _stopping_on_signals(server):
        server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:  # TypeError is for a name that cannot be encoded.
        cause = one_line(error).partition(" (while")[0]
        raise InputError(f"cannot listen on {host}, port {port}: {cause}; choose another --port or --host") from error
    # Connections inherit this. Without it, a response's body waits 40 ms for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    address = ip_address(host)
    if address.version == 6:
        return f"http://[{'::1' if address.is_unspecified else host}]:{port}"
    return f"http://{'127.0.0.1' if address.is_unspecified else host}:{port}"


@contextmanager
def _stopping_on_signals(server: uvicorn.Server) -> Iterator[None]:
    """uvicorn raises the signal again after it has stopped. That must not kill a caller who has yet to clean up."""
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: setattr(server, "should_exit", True)) for number in signals}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
