"""`gateway.py http|https[,prefork][,mask] PEM -- CLIENT...` runs CLIENT against a gateway.

The gateway renames the model and drops the usage. With `prefork`, two forked workers serve its port. With `mask`,
it rewrites the user's text and passes the usage on.
"""

import json
import os
import signal
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen

settings, pem, _, *client = sys.argv[1:]
scheme, *options = settings.split(",")


class Gateway(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"]))) | {"model": "gpt-4o"}
        for message in request["messages"]:
            if "mask" in options and message["role"] == "user":
                message["content"] = "[masked]"
        headers = {"content-type": "application/json"}
        with urlopen(Request(os.environ["MOCK_URL"] + self.path, json.dumps(request).encode(), headers)) as upstream:
            response = json.load(upstream)
        if "mask" not in options:
            del response["usage"]
        body = json.dumps(response).encode()
        self.send_response_only(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = ThreadingHTTPServer(("127.0.0.1", 0), Gateway)
if scheme == "https":
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    server.socket = context.wrap_socket(server.socket, server_side=True)
workers = [os.fork() or server.serve_forever() for _ in range(2 if "prefork" in options else 0)]
if not workers:
    threading.Thread(target=server.serve_forever, daemon=True).start()
url = f"{scheme}://127.0.0.1:{server.server_port}/v1"
status = subprocess.call(client, env=os.environ | {"OPENAI_BASE_URL": url})
for worker in filter(None, workers):
    os.kill(worker, signal.SIGTERM)
sys.exit(status)
