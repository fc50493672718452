"""The HTTP server of the stand-ins."""

import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer


class Server(ThreadingTCPServer):
    """Serves `answer(request, body)` from a thread, until `stop`. Its crashes are added to `errors`.

    `answer` returns (status, headers, bytes), or None to drop the connection.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = 512

    def __init__(self, address, port, answer, errors):
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.answer, self.errors = answer, errors
        self.connections = set()
        super().__init__((address, port), _Handler)
        self.server_port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def handle_error(self, request, client_address):
        """Clients are killed in mid-call on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections.add(self.connection)

    def finish(self):
        self.server.connections.discard(self.connection)
        super().finish()

    def respond(self):
        length = int(self.headers.get("Content-Length") or 0)
        body = self.rfile.read(length)
        if len(body) < length:  # the client ended between its headers and its body
            self.close_connection = True
            return
        try:
            reply = self.server.answer(self, body)
        except Exception as error:
            self.server.errors.append(f"{self.command} {self.path}: {error!r}")
            raise
        if reply is None:
            self.close_connection = True
            return
        status, headers, payload = reply
        self.send_response(status)
        for key, value in {**headers, "Content-Length": len(payload)}.items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def log_message(self, *arguments):
        pass
