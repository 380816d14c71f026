"""Makes a call for each line of input, through the libssl that the line names, which is loaded only then."""

import ctypes
import json
import os
import socket
import sys

PORT = int(os.environ["MOCK_URL"].rsplit(":", 1)[1])
BODY = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]})
HEAD = f"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: {len(BODY)}"
REQUEST = f"{HEAD}\r\n\r\n{BODY}".encode()


def call(library):
    for name in "TLS_client_method", "SSL_CTX_new", "SSL_new":
        getattr(library, name).restype = ctypes.c_void_p
    context = library.SSL_CTX_new(ctypes.c_void_p(library.TLS_client_method()))
    ssl = ctypes.c_void_p(library.SSL_new(ctypes.c_void_p(context)))
    with socket.create_connection(("127.0.0.1", PORT)) as connection:
        library.SSL_set_fd(ssl, connection.fileno())
        assert library.SSL_connect(ssl) == 1
        assert library.SSL_write(ssl, REQUEST, len(REQUEST)) == len(REQUEST)
        buffer = ctypes.create_string_buffer(4096)
        while library.SSL_read(ssl, buffer, len(buffer)) > 0:
            pass
    library.SSL_free(ssl)


print("ready.", flush=True)
for number, line in enumerate(sys.stdin, 1):
    call(ctypes.CDLL(line.strip()))
    print(f"answer {number}.", flush=True)
