"""A real PostgreSQL server in a temporary folder."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote


def program(name):
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    assert found, "PostgreSQL is not installed"
    return Path(found).resolve().with_name(name)


class Server:
    """`url` is the superuser's. Every other role needs a password."""

    def __init__(self, folder):
        self._options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self._options["user"] = "nobody"
            shutil.chown(folder, "nobody")
        initdb = [program("initdb"), "-U", "ferrule", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync", "data"]
        subprocess.run(initdb, check=True, **self._options)
        Path(folder, "data/pg_hba.conf").write_text("host all ferrule samehost trust\nhost all all samehost md5\n")
        self.data = Path(folder, "data")
        self.port, self._log = free_port(), Path(folder, "log")
        self.url = f"postgresql://ferrule@127.0.0.1:{self.port}/postgres"

    def start(self):
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        with self._log.open("w") as errors:
            self._process = subprocess.Popen(command, stderr=errors, **self._options)
        while not _answers(self.url):
            assert self._process.poll() is None, self._log.read_text()
            time.sleep(0.05)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()


@contextmanager
def restartable_server():
    with tempfile.TemporaryDirectory(prefix="ferrule-postgres-") as folder:
        server = Server(folder)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@contextmanager
def running_server():
    """Gives the superuser's URL."""
    with restartable_server() as server:
        yield server.url


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def new_schema(server_url):
    """The URL of an empty schema, which is much quicker to make than a database."""
    name = f"test_{os.urandom(6).hex()}"
    with connect(server_url) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
    return f"{server_url}?options={quote(f'-csearch_path={name}')}"


def connect(url):
    import psycopg

    return psycopg.connect(url, autocommit=True)


def _answers(url):
    import psycopg

    with suppress(psycopg.OperationalError), connect(url):
        return True
    return False
