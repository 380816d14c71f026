"""Stands in for the API server in a guest, where the real one is too slow: lists one pod, and then has no news.

Arguments: a PEM file with a certificate and its key, the token to expect, and the pod as JSON.
"""

import json
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

pem, token, pod = sys.argv[1:]


class Pods(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"metadata": {"resourceVersion": "1"}, "items": [json.loads(pod)]}).encode()
        self.send_response(200 if self.headers["authorization"] == f"Bearer {token}" else 401)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        if "watch=true" in self.path:
            threading.Event().wait()
        self.wfile.write(body)


server = ThreadingHTTPServer(("127.0.0.1", 6443), Pods)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(pem)
server.socket = context.wrap_socket(server.socket, server_side=True)
print("serving", flush=True)
server.serve_forever()
