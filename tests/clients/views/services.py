"""The servers that errands.py uses: a slow site, a broken one, a Qdrant, and an API that bills. Prints its address."""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

POLICIES = [
    "<img src=x>Refunds take five working days from the day on which the parcel reaches our store.",
    "Goods that were made to measure cannot be sent back, unless they arrived with a fault.",
]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/weather"):
            time.sleep(1)
            self.answer(200, "rain " * 4000)
        else:
            self.answer(503, "down")

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/v1/sculptures":
            self.answer(200, {"model": "chisel-1", "usage": {"input_tokens": 12, "output_tokens": 3000}})
            return
        texts = POLICIES if "/policies/" in self.path else []
        points = [{"id": at, "version": 0, "score": 0.9, "payload": {"text": text}} for at, text in enumerate(texts)]
        self.answer(200, {"result": {"points": points}, "status": "ok", "time": 0.001})

    def answer(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(f"127.0.0.1:{server.server_port} is up", flush=True)
server.serve_forever()
