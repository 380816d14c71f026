"""A web server under load from its own process. Arguments: the `usage` in its JSON, and the number of requests."""

import http.client
import http.server
import sys
import threading

ANSWER = f'{{"id": 1, "usage": {sys.argv[1]}}}'.encode()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", str(len(ANSWER)))
        self.end_headers()
        self.wfile.write(ANSWER)

    def log_message(self, *_):
        pass


server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
client = http.client.HTTPConnection(*server.server_address)
for _ in range(int(sys.argv[2])):
    client.request("POST", "/users/someone/ask", b'{"question": "Hello"}', {"Content-Type": "application/json"})
    client.getresponse().read()
