"""One thread binds and closes sockets, while another maps code and makes handshakes, each of which is then held."""

import errno
import json
import mmap
import os
import select
import socket
import ssl
import threading

PORT = int(os.environ["MOCK_URL"].rsplit(":", 1)[1])
report = {"binds": 0, "in_use": 0, "stale_events": 0}
done = threading.Event()


def bind_and_close():
    poller = select.epoll()
    while not done.is_set():
        sockets = [socket.socket() for _ in range(8)]
        for port, one in enumerate(sockets, 2000):
            report["binds"] += 1
            try:
                one.bind(("127.0.0.1", port))
            except OSError as error:
                assert error.errno == errno.EADDRINUSE
                report["in_use"] += 1
            # A socket without a connection is always ready, until its last reference goes.
            poller.register(one)
        for one in sockets:
            one.close()
        report["stale_events"] += len(poller.poll(0))


context = ssl.create_default_context()
context.check_hostname = False
context.verify_mode = ssl.CERT_NONE
binder = threading.Thread(target=bind_and_close, daemon=True)
binder.start()
code = []
for _ in range(400):
    code.append(mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ | mmap.PROT_EXEC))
    with socket.create_connection(("127.0.0.1", PORT)) as connection:
        context.wrap_socket(connection).close()
done.set()
binder.join()
print(json.dumps(report))
