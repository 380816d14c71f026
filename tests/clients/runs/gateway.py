"""`gateway.py http|https PEM -- CLIENT...` runs CLIENT against a gateway that renames the model and drops the usage."""

import json
import os
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen


class Gateway(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"]))) | {"model": "gpt-4o"}
        headers = {"content-type": "application/json"}
        with urlopen(Request(os.environ["MOCK_URL"] + self.path, json.dumps(request).encode(), headers)) as upstream:
            response = json.load(upstream)
        del response["usage"]
        body = json.dumps(response).encode()
        self.send_response_only(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


scheme, pem, _, *client = sys.argv[1:]
server = ThreadingHTTPServer(("127.0.0.1", 0), Gateway)
if scheme == "https":
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.exit(subprocess.call(client, env=os.environ | {"OPENAI_BASE_URL": f"{scheme}://127.0.0.1:{server.server_port}/v1"}))
