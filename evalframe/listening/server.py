"""A web server in a thread of this process."""

import logging
import socket
from ipaddress import ip_address
from threading import Thread
from typing import Any, Self

from waitress import create_server, wasyncore

from evalframe.errors import InputError
from evalframe.listening.app import MAX_REQUEST_BYTES

log = logging.getLogger(__name__)

THREADS = 8
CONNECTIONS = 500  # a browser holds several, and select() takes 1024


def bind(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot serve on {host}, port {port}: {reason}. Choose another --port or --host.") from error


def origin_of(host: str, port: int) -> str:
    """Where browsers find a socket that is bound to this address. It warns if other machines can."""
    address = ip_address(host)
    if not address.is_loopback:
        log.warning(
            "Other machines can reach this test, and HTTP is not encrypted: whoever sees the link or the traffic can "
            "hear the recordings and answer. Use a network that you trust, an SSH tunnel or an HTTPS proxy."
        )
    name = socket.gethostname() if address.is_unspecified else f"[{host}]" if address.version == 6 else host
    return f"http://{name}:{port}"


class Server:
    """Serves the WSGI `app` at `url`, until `close` or the end of a `with` block."""

    def __init__(self, app: Any, bound: socket.socket, token: str) -> None:
        self.app = app
        self.url = f"{origin_of(*bound.getsockname()[:2])}/{token}/"
        self._channels: dict[int, Any] = {}
        limits = {"threads": THREADS, "connection_limit": CONNECTIONS, "max_request_body_size": MAX_REQUEST_BYTES}
        self._server = create_server(app, self._channels, sockets=[bound], ident="", **limits)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever a request has to wait
        self._thread = Thread(target=self._server.run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._thread.is_alive():
            self._server.task_dispatcher.shutdown()
            # The loop closes its own sockets, and ends once it has none.
            self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
