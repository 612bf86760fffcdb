"""The test proxy must pass a disconnect on, or the server keeps the session active."""

import socket
from types import SimpleNamespace

import pytest

from tests.browser.proxy import run_proxy

TIMEOUT_SECONDS = 10


@pytest.mark.parametrize("trigger", ["suspend", "client_shutdown"])
def test_disconnect_reaches_both_peers(trigger):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        with (
            run_proxy(server) as proxy,
            socket.create_connection(proxy.listener.getsockname(), TIMEOUT_SECONDS) as client,
            listener.accept()[0] as upstream,
        ):
            upstream.settimeout(TIMEOUT_SECONDS)
            for sender, receiver in ((upstream, client), (client, upstream)):
                sender.sendall(b"x")
                assert receiver.recv(1) == b"x"
            # Like a thread that is blocked in recv(), a duplicate keeps close() from sending FIN.
            with proxy.connections[1].dup():
                if trigger == "suspend":
                    proxy.suspend()
                else:  # the relay thread sees EOF first, as when it wins the race against suspend()
                    client.shutdown(socket.SHUT_WR)
                assert upstream.recv(1) == b""
                assert client.recv(1) == b""
