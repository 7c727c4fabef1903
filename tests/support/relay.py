"""A relay on loopback that counts round trips: each time that a client speaks after the server has."""

import contextlib
import re
import select
import socket
import threading


class Relay:
    def __init__(self, url):
        self.trips = 0
        self._port = int(re.search(r":(\d+)/", url)[1])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._accept, daemon=True).start()

    def count(self, operation):
        before = self.trips
        operation()
        return self.trips - before

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=(self._listener.accept()[0],), daemon=True).start()

    def _carry(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            last = server
            while data := (speaker := select.select([server, client], [], [])[0][0]).recv(1 << 20):
                self.trips += speaker is client and last is server
                last = speaker
                (server if speaker is client else client).sendall(data)
