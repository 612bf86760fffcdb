"""A client that speaks Streamlit's WebSocket protocol to a loopback server, without a browser."""

import http.client
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

from tests.harness import Server

TIMEOUT_SECONDS = 600
DISABLE_XSRF_OPTION = "--server.enableXsrfProtection=false"  # this client stores no cookies


@dataclass
class PageResponse:
    """The text and timings of one script run."""

    text: str = ""
    seconds: float = 0
    first_result_seconds: float = 0
    widgets: dict[str, str] = field(default_factory=dict)
    """Widget ids, keyed by label."""

    @property
    def is_refused(self) -> bool:
        """Whether the page shows an error alert."""
        return "format: ERROR" in self.text

    @property
    def has_failed(self) -> bool:
        """Whether the script raised an unexpected exception."""
        return "server\\'s log" in self.text or "exception {" in self.text


class WebSocketClient:
    """One Streamlit session."""

    def __init__(self, server: Server) -> None:
        self.address, self.session_id = server.url.removeprefix("http://"), ""
        connection = connect(
            f"ws://{self.address}/_stcore/stream",
            proxy=None,
            open_timeout=60,
            max_size=None,
            ping_interval=None,
        )
        self._exit_stack = ExitStack()
        self.connection = self._exit_stack.enter_context(connection)

    def __enter__(self) -> WebSocketClient:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close_socket()  # without a closing handshake
        self._exit_stack.close()

    def open_page(
        self,
        link: str,
        timeout_seconds: float = TIMEOUT_SECONDS,
        request: BackMsg | None = None,
        until_first_result: bool = False,
    ) -> PageResponse:
        """Request `link`, and collect messages until the script ends or `timeout_seconds` pass.

        `request` may carry widget states. With `until_first_result`, stop at the first error count.
        """
        request, response, start = request or BackMsg(), PageResponse(), time.perf_counter()
        request.rerun_script.page_name, _, request.rerun_script.query_string = link.partition("?")
        self.connection.send(request.SerializeToString())
        while time.perf_counter() - start < timeout_seconds and not (
            until_first_result and response.first_result_seconds
        ):
            content = self.connection.recv(TIMEOUT_SECONDS)
            message = ForwardMsg.FromString(content) if isinstance(content, bytes) else ForwardMsg()
            self.session_id = message.new_session.initialize.session_id or self.session_id
            element = message.delta.new_element
            for widget in (element.button, element.file_uploader):
                response.widgets[widget.label] = widget.id
            response.text += (text := str(message.delta)[:600])
            if not response.first_result_seconds and ("% errors" in text or "Errors in" in text):
                response.first_result_seconds = time.perf_counter() - start
            if message.HasField("script_finished") and not message.script_finished:
                break
        response.seconds = time.perf_counter() - start
        return response

    def upload_files(
        self, link: str, files: Mapping[str, Path], timeout_seconds: float = TIMEOUT_SECONDS
    ) -> PageResponse:
        """Upload `files`, keyed by name, to the first uploader of `link`, and rerun the page."""
        request = BackMsg()
        state = request.rerun_script.widget_states.widgets.add()
        state.id = next(
            widget_id
            for label, widget_id in self.open_page(link).widgets.items()
            if "zip" in label or "photo" in label
        )
        for name, path in files.items():
            file_info = state.file_uploader_state_value.uploaded_file_info.add(
                name=name, file_id=uuid.uuid4().hex
            )
            disposition = f'Content-Disposition: form-data; name="f"; filename="{name}"'
            head = f"--x\r\n{disposition}\r\n\r\n".encode()
            tail = b"\r\n--x--\r\n"
            length = len(head) + path.stat().st_size + len(tail)
            headers = {
                "Content-Type": "multipart/form-data; boundary=x",
                "Content-Length": str(length),
            }
            http_connection = http.client.HTTPConnection(self.address)
            with path.open("rb") as file:
                body = [[head], iter(lambda: file.read(2**20), b""), [tail]]
                blocks = (block for body_section in body for block in body_section)
                http_connection.request(
                    "PUT",
                    f"/_stcore/upload_file/{self.session_id}/{file_info.file_id}",
                    blocks,
                    headers,
                )
            http_connection.getresponse().read()
        return self.open_page(link, timeout_seconds, request)

    def click_button(self, link: str, response: PageResponse, label: str) -> PageResponse:
        """Click the button called `label` in `response`, and return the rerun of `link`."""
        request = BackMsg()
        request.rerun_script.widget_states.widgets.add(
            id=response.widgets[label], trigger_value=True
        )
        return self.open_page(link, request=request)


def request_page(
    server: Server,
    link: str,
    timeout_seconds: float = TIMEOUT_SECONDS,
    *,
    until_first_result: bool = False,
) -> PageResponse:
    """Open `link` in a new session, and disconnect when `WebSocketClient.open_page` returns."""
    with WebSocketClient(server) as client:
        return client.open_page(link, timeout_seconds, until_first_result=until_first_result)
