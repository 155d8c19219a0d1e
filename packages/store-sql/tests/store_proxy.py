"""A loopback proxy whose connections can be cut at one end only, as by a network that fails."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, target_port):
        self._target, self._listener = ("127.0.0.1", target_port), socket.create_server(("127.0.0.1", 0))
        self.port, self.links, self._silent = self._listener.getsockname()[1], [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, links):
        """The server sees these end. The client learns of it only when it next sends something."""
        for client, server in links:
            self._silent.add(client)
            with suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)

    def close(self):
        for each in (self._listener, *(end for link in self.links for end in link)):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.links.append(link := (client, socket.create_connection(self._target)))
                for ends in (link, link[::-1]):
                    threading.Thread(target=self._forward, args=ends, daemon=True).start()

    def _forward(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        for end in () if sink in self._silent else (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
