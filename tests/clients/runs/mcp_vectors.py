"""An MCP call whose server uses readv and writev, with a result of 3 MiB whose last field says that it failed."""

import json
import os
import subprocess
import sys
import time

if sys.argv[1:] == ["server"]:
    # As long as a real server takes to start.
    time.sleep(0.5)
    os.readv(0, [bytearray(16), bytearray(16), bytearray(4096)])
    head = b'{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"'
    os.writev(1, [head, b"", b"x" * (3 << 20), b'"}],"isError":true}}\n'])
else:
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "lookup", "arguments": {}}}
    line = json.dumps(request).encode() + b"\n"
    subprocess.run([sys.executable, __file__, "server"], input=line, stdout=subprocess.PIPE, check=True)
