"""A real PostgreSQL server on loopback, for as long as a test run or a benchmark lasts."""

import itertools
import os
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.outside import IN_CI

PASSWORD = "s3cret-w0rd"


def find_binaries():
    """Debian keeps the server's programs off the PATH, in a folder for each version."""
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(debian, key=lambda path: float(path.parts[-3]), default=None)
    initdb = newest or shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


class Postgres:
    def __init__(self, folder):
        self.folder = folder
        self.data = folder / "data"
        self._binaries = find_binaries()
        self._names = itertools.count()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://allotd:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._address = ["--host", folder, "--port", str(self.port), "--username=postgres"]
        # The server refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)

    def create(self):
        options = ["--no-sync", "--encoding=UTF8", "--no-locale", "--username=postgres"]
        self._run("initdb", *options, "--auth-local=trust", "--auth-host=password", self.data)
        self._listen()
        self.sql(f"CREATE ROLE allotd LOGIN PASSWORD '{PASSWORD}'")

    def stand_by_for(self, primary):
        """Become a copy of it, without which it commits nothing."""
        options = ["--no-sync", "--checkpoint=fast", "--write-recovery-conf", "-D", self.data]
        self._run("pg_basebackup", *primary._address, *options)
        self._listen()
        primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.sql("SELECT pg_reload_conf()")

    def promote(self):
        self._run("pg_ctl", "promote", "--wait", "-D", self.data)

    def _listen(self):
        with (self.data / "postgresql.conf").open("a") as conf:
            conf.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\n")
            conf.write(f"unix_socket_directories = '{self.folder}'\n")
        self.start()

    def new_log(self):
        """The URL of an empty schema, which is far quicker to make than a database."""
        name = f"log{next(self._names)}"
        self.sql(f"CREATE SCHEMA {name} AUTHORIZATION allotd")
        return f"{self.url}?search_path={name}"

    def sql(self, statement):
        return self._run(
            "psql", *self._address, "--no-psqlrc", "-At", "--command", statement
        ).strip()

    def dump(self, database):
        """The database as plain SQL, which any role can restore."""
        sql = self._run("pg_dump", *self._address, "--no-owner", "--no-privileges", database)
        # An older psql does not know these commands.
        return re.sub(r"(?m)^\\(un)?restrict .*\n", "", sql)

    def restored(self, dump):
        """The URL of a new database that holds a dump."""
        name = f"restored{next(self._names)}"
        self.sql(f"CREATE DATABASE {name} OWNER allotd")
        options = ["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--username=allotd", f"--dbname={name}"]
        self._run("psql", *self._address, *options, input=dump)
        return self.url.removesuffix("postgres") + name

    def start(self):
        self._run("pg_ctl", "start", "--wait", "-D", self.data, "--log", self.folder / "server.log")

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "-D", self.data, "--mode=immediate")

    @contextmanager
    def down(self):
        self.crash()
        try:
            yield
        finally:
            self.start()

    def _run(self, program, *arguments, input=None):
        command = [self._binaries / program, *arguments]
        done = subprocess.run(
            command, user=self._user, cwd=self.folder, input=input, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@contextmanager
def running_postgres(primary=None):
    # Not under pytest's own folder, which another user can't enter.
    with tempfile.TemporaryDirectory(prefix="allotd-postgres-") as folder:
        server = Postgres(Path(folder))
        try:
            if primary:
                server.stand_by_for(primary)
            else:
                server.create()
            yield server
        finally:
            if (server.data / "postmaster.pid").exists():
                server.crash()


@pytest.fixture(scope="session")
def postgres():
    if not find_binaries() and not IN_CI:
        pytest.skip("PostgreSQL is not installed")
    with running_postgres() as server:
        yield server


@pytest.fixture
def database(postgres):
    """The URL of an empty place for a log."""
    return postgres.new_log()
