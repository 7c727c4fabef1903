"""A throwaway PostgreSQL server on loopback, from whatever binaries the machine has."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid

import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def binaries():
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return initdb and os.path.dirname(os.path.realpath(initdb))


class Server:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"postgresql://toolsdk@127.0.0.1:{self.port}/postgres"
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "-D", "data", "-U", "toolsdk", "-A", "trust", "-E", "UTF8", "--no-sync", "--no-locale")

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c max_connections=300"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self, mode="immediate"):
        if os.path.exists(f"{self.folder}/data/postmaster.pid"):
            self._run("pg_ctl", "-D", "data", "-m", mode, "-w", "stop")

    def sql(self, statement):
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(statement)

    @contextlib.contextmanager
    def empty_ledger(self):
        """The URL of a new schema, which is far quicker to make than a database."""
        schema = f"s{uuid.uuid4().hex}"
        self.sql(f"CREATE SCHEMA {schema}")
        yield f"{self.url}?options=-csearch_path%3D{schema}"

    def _run(self, program, *arguments):
        command = [os.path.join(binaries(), program), *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=True, capture_output=True)


class Pooler:
    """pgbouncer in transaction mode. It passes on no `search_path`, so each ledger takes over one database's schema."""

    def __init__(self, server, port):
        self.url = f"postgresql://toolsdk@127.0.0.1:{port}/pooled"
        self._direct = f"postgresql://toolsdk@127.0.0.1:{server.port}/pooled"

    def empty_ledger(self):
        import psycopg

        with psycopg.connect(self._direct, autocommit=True) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return self.url


@contextlib.contextmanager
def pooler(server):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("pgbouncer is not installed")
    server.sql("CREATE DATABASE pooled")
    port, settings = free_port(), os.path.join(server.folder, "pgbouncer.ini")
    with open(settings, "w") as file:
        file.write(
            f"[databases]\npooled = host=127.0.0.1 port={server.port} user=toolsdk\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 6\nmax_client_conn = 300\nserver_round_robin = 1\n"
            "server_login_retry = 0\nserver_check_delay = 0\n"
        )
    with subprocess.Popen([program, "--quiet", settings], cwd=server.folder, user=server._user) as process:
        try:
            while process.poll() is None and not _is_listening(port):
                time.sleep(0.02)
            yield Pooler(server, port)
        finally:
            process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def server():
    pytest.importorskip("psycopg_pool", reason="the postgres extra is not installed")
    if binaries() is None:
        pytest.skip("PostgreSQL's server binaries (initdb, pg_ctl) are not installed")
    with tempfile.TemporaryDirectory(prefix="toolsdk-postgres-") as folder:
        running = Server(folder)
        running.start()
        try:
            yield running
        finally:
            running.stop()
