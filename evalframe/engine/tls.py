"""TLS on which one peer's leaving does not break the other connections.

OpenSSL keeps a queue of errors for each thread, and Python does not empty it after a broken pipe. Every connection of
that thread then fails with that error, and Dask serves all of a process's connections on one thread.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from distributed import Security

_SPARE = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _tidily[Value](call: Callable[..., Value], *arguments: Any) -> Value:
    try:
        return call(*arguments)
    except ssl.SSLError:  # after which Python does empty the queue
        raise
    except OSError:
        _empty_queue()
        raise


def _empty_queue() -> None:
    """Python has no call for it, but does it whenever a choice of ciphers fails."""
    with suppress(ssl.SSLError):
        _SPARE.set_ciphers("no such cipher")


class _Socket(ssl.SSLSocket):
    def read(self, len: int = 1024, buffer: Any = None) -> bytes:
        return _tidily(super().read, len, buffer)

    def send(self, data: Any, flags: int = 0) -> int:
        return _tidily(super().send, data, flags)

    def do_handshake(self, block: bool = False) -> None:
        _tidily(super().do_handshake, block)
        _empty_queue()  # a handshake succeeds even if its last message meets a broken pipe


class TidySecurity(Security):
    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _with_tidy_sockets(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _with_tidy_sockets(super().get_listen_args(role))


def _with_tidy_sockets(arguments: dict[str, Any]) -> dict[str, Any]:
    if context := arguments["ssl_context"]:
        context.sslsocket_class = _Socket
    return arguments
