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


@contextmanager
def running_server():
    """Gives the superuser's URL. Every other role needs a password."""
    with tempfile.TemporaryDirectory(prefix="ferrule-postgres-") as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            options["user"] = "nobody"
            shutil.chown(folder, "nobody")
        initdb = [program("initdb"), "-U", "ferrule", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync", "data"]
        subprocess.run(initdb, check=True, **options)
        Path(folder, "data/pg_hba.conf").write_text("host all ferrule samehost trust\nhost all all samehost md5\n")
        port, log = free_port(), Path(folder, "log")
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with log.open("w") as errors, subprocess.Popen(command, stderr=errors, **options) as server:
            try:
                url = f"postgresql://ferrule@127.0.0.1:{port}/postgres"
                while not _answers(url):
                    assert server.poll() is None, log.read_text()
                    time.sleep(0.05)
                yield url
            finally:
                server.send_signal(signal.SIGINT)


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
