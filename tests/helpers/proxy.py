"""An HTTP proxy in front of moto, which counts requests and plays the faults that AWS documents."""

import http.client
import json
import threading
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    operation: str
    """As in `PutItem`, or for S3 the method and any marker, as in `POST uploadId`."""
    method: str
    path: str
    headers: dict
    body: bytes
    port: int

    @property
    def json(self):
        return json.loads(self.body)

    def forward(self, body=None):
        body = self.body if body is None else json.dumps(body).encode()
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request(self.method, self.path, body, self.headers | {"content-length": len(body)})
        reply = connection.getresponse()
        try:
            return Reply(
                reply.status, reply.read(), {name.lower(): text for name, text in reply.getheaders()}
            )
        finally:
            connection.close()


@dataclass
class Reply:
    status: int
    body: bytes
    headers: dict

    @property
    def json(self):
        return json.loads(self.body)


def json_reply(content, status=200):
    body = json.dumps(content).encode()
    return Reply(status, body, {"content-length": len(body), "content-type": "application/x-amz-json-1.0"})


def json_error(code):
    return json_reply({"__type": code, "message": "played"}, 400)


def xml_reply(text, status=200):
    return Reply(status, text.encode(), {"content-length": len(text)})


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.url = port, f"http://127.0.0.1:{self.server_port}"
        self.counts, self.faults, self.lock = Counter(), {}, threading.Lock()
        self.usual = Request.forward
        """Serves each request for which no fault is left."""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def play(self, operation, fault, times=1):
        """`fault` takes the request and gives the reply, or None to cut the connection."""
        self.faults[operation] = [fault] * times

    def unplayed(self):
        return [operation for operation, left in self.faults.items() if left]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        headers = {name.lower(): text for name, text in self.headers.items() if name != "Expect"}
        markers = [
            word
            for word in ("uploadId", "uploads", "delete", "list-type")
            if word in self.path.partition("?")[2]
        ]
        operation = headers.get("x-amz-target", "").partition(".")[2] or " ".join([self.command, *markers])
        body = self.rfile.read(int(headers.get("content-length", 0)))
        with self.server.lock:
            self.server.counts[operation] += 1
            fault = left.pop() if (left := self.server.faults.get(operation)) else self.server.usual
        reply = fault(Request(operation, self.command, self.path, headers, body, self.server.target))
        if reply:
            self.send_response_only(reply.status)
            for name in reply.headers.keys() - {"connection"}:
                self.send_header(name, reply.headers[name])
            self.end_headers()
            self.wfile.write(reply.body)
        is_whole = reply and (
            self.command == "HEAD" or len(reply.body) == int(reply.headers.get("content-length", -1))
        )
        self.close_connection = not is_whole

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def log_message(self, *_):
        pass
