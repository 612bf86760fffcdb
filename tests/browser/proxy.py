"""A loopback proxy that can drop its connections, and can frame the app as Community Cloud does."""

import socket
import threading
from contextlib import contextmanager, suppress

PATH_PREFIX = b"/~/+"
IFRAME_PAGE = b"""<!doctype html><body style="margin:0"><iframe
  style="border:0;width:100vw;height:99vh" allow="clipboard-write"></iframe><script>
  document.querySelector("iframe").src = "/~/+" + location.pathname + location.search;
</script>"""


def _shut_down_sockets(sockets):
    for connection in sockets:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def _shut_down_on_exit(*sockets):
    """Shut down `sockets` on exit: close() sends no FIN while a thread is blocked in recv()."""
    try:
        yield
    finally:
        _shut_down_sockets(sockets)


class Proxy:
    def __init__(self, port, framed):
        self.port, self.framed, self.is_suspended, self.connections = port, framed, False, []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"

    def accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self._relay_requests, args=(client,), daemon=True).start()

    def _relay_requests(self, client):
        """Forward the requests of `client`. If `framed`, answer unprefixed GETs with the iframe."""
        with (
            suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self.port)) as server,
            _shut_down_on_exit(client, server),
        ):
            self.connections += [client, server]
            threading.Thread(target=self._copy_stream, args=(server, client), daemon=True).start()
            while not self.is_suspended and (block := client.recv(65536)):
                if (
                    self.framed
                    and block.startswith(b"GET /")
                    and not block.startswith(b"GET " + PATH_PREFIX)
                ):
                    response_header = (
                        b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n"
                    )
                    client.sendall(response_header % len(IFRAME_PAGE) + IFRAME_PAGE)
                else:
                    server.sendall(
                        block.replace(b" " + PATH_PREFIX, b" ", 1) if block[:3].isupper() else block
                    )

    @staticmethod
    def _copy_stream(source, sink):
        with suppress(OSError):
            while block := source.recv(65536):
                sink.sendall(block)
            sink.shutdown(socket.SHUT_RDWR)

    def suspend(self):
        """Drop all connections, and relay no requests until `is_suspended` is reset."""
        self.is_suspended = True
        _shut_down_sockets(self.connections)


@contextmanager
def run_proxy(server, *, framed=False):
    """Yield a proxy for `server`. With `framed`, it serves the app in an iframe under a prefix."""
    proxy = Proxy(int(server.url.rpartition(":")[2]), framed)
    threading.Thread(target=proxy.accept_connections, daemon=True).start()
    try:
        yield proxy
    finally:
        proxy.suspend()
        proxy.listener.close()
