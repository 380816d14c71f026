"""What tools talk to. /slow/MS waits, /size/N answers with N bytes, /down is a 503. Prints its port."""

import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, kind, number, *_ = [*self.path.partition("?")[0].split("/"), "0"]
        self.rfile.read(int(self.headers.get("content-length", 0)))
        time.sleep(int(number) / 1000 if kind == "slow" else 0)
        body = b"x" * (int(number) if kind == "size" else 2)
        self.send_response(503 if kind == "down" else 200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


ThreadingHTTPServer.request_queue_size = 512
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
