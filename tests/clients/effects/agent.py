"""An agent whose tools start processes and make requests to the service on port $SERVICE.

`agent.py` runs one turn. `agent.py serve` prints its port, and runs a turn for each GET /run/USER until GET /quit.
"""

import json
import os
import socket
import ssl
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TLS = ssl.create_default_context()
BROWSER = urllib.request.build_opener(urllib.request.HTTPSHandler(context=TLS))
# As coding agents keep one.
SHELL = subprocess.Popen(["bash"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
SHELL_LOCK = threading.Lock()


def fetch(path, body=None):
    url = f"http://127.0.0.1:{os.environ['SERVICE']}{path}"
    request = urllib.request.Request(url, body and body.encode(), {"x-token": "MARK_HEADER"})
    try:
        return len(BROWSER.open(request).read())
    except urllib.error.HTTPError as error:
        return error.code


def shell(command):
    return subprocess.run(command, shell=True, capture_output=True, check=False).returncode


def feed(command):
    with SHELL_LOCK:
        print(f"{{ {command}; }} >/dev/null 2>&1; echo $?", file=SHELL.stdin, flush=True)
        return SHELL.stdout.readline()


def connect():
    with socket.socket() as unused, socket.socket() as client:
        unused.bind(("127.0.0.1", 0))
        return client.connect_ex(unused.getsockname())


def secret():
    """Its work has markers that the model never saw, so not even content may have them."""
    shell("/bin/true MARK_ARGUMENT; PASSWORD=MARK_VARIABLE /bin/false --token=MARK_OPTION")
    return fetch("/down/0/MARK_PATH?key=MARK_QUERY", '{"password": "MARK_BODY"}')


def order(user):
    """The size of the answer and the exit code both tell whose work it is."""
    number = int(user.removeprefix("user-"))
    fetch(f"/slow/{number}/{user}")
    shell(f"exit {number} # {user}")
    return fetch(f"/size/{number + 2}/{user}")


def stock(user):
    """Leaves no evidence."""
    return fetch("/down")


TOOLS = {tool.__name__: tool for tool in (fetch, shell, feed, connect, secret, order, stock)}


def carry_out(call):
    result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
    return {"role": "tool", "tool_call_id": call["id"], "content": f"It gave {result}."}


def turn(prompt):
    """Returns the ids of its tool calls."""
    messages = [{"role": "user", "content": prompt}]
    tools = [{"type": "function", "function": {"name": name}} for name in TOOLS]
    while True:
        body = json.dumps({"model": "lead", "messages": messages, "tools": tools}).encode()
        headers = {"content-type": "application/json"}
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        messages.append(json.load(BROWSER.open(request))["choices"][0]["message"])
        if not (calls := messages[-1].get("tool_calls")):
            return [message["tool_call_id"] for message in messages if message["role"] == "tool"]
        with ThreadPoolExecutor(len(calls)) as pool:
            messages += pool.map(carry_out, calls)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, kind, user = self.path.split("/")
        ids = turn(user) if kind == "run" else []
        if kind == "other":
            fetch(f"/down/0/{user}")
            shell(f"exit 200 # {user}")
        self.send_response(200)
        self.end_headers()
        self.wfile.write("".join(f"{call} {user}\n" for call in ids).encode())
        if kind == "quit":
            self.server.shutdown()

    def log_message(self, *_):
        pass


if sys.argv[1:]:
    ThreadingHTTPServer.request_queue_size = 512
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
else:
    fetch("/size/1/before-the-run")
    turn("Go.")
    shell("/bin/true after the run")
