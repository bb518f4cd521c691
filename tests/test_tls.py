import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from evalframe.engine.tls import TidySecurity


def connected(security):
    """Both ends of one connection on loopback. The first does not block, as Dask's do not."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        near, far = socket.create_connection(listener.getsockname()), listener.accept()[0]
        theirs = thread.submit(security.get_connection_args("worker")["ssl_context"].wrap_socket, far)
        ours = security.get_listen_args("scheduler")["ssl_context"].wrap_socket(near, server_side=True)
        ours.setblocking(False)
        return ours, theirs.result()


@pytest.mark.parametrize("use", [lambda end: end.recv(1), lambda end: end.send(b"x")], ids=["read", "write"])
def test_a_peer_that_leaves_breaks_no_other_connection(use):
    security = TidySecurity.temporary()
    (healthy, its_peer), (abandoned, leaving) = connected(security), connected(security)
    with healthy, its_peer, abandoned:
        leaving.close()
        for _ in range(3):
            with suppress(OSError):
                use(abandoned)
            with pytest.raises(ssl.SSLWantReadError):
                healthy.recv(1)
        healthy.send(b"y")
        assert its_peer.recv(1) == b"y"
