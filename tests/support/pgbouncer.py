"""A real PgBouncer on loopback, in front of a test's PostgreSQL server."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.outside import IN_CI
from tests.support.postgres import PASSWORD

PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")

needs_pgbouncer = pytest.mark.skipif(
    not PGBOUNCER and not IN_CI, reason="PgBouncer is not installed"
)


@contextmanager
def pooled(postgres, **settings):
    """The URL of an empty database, by way of a pooler with these settings."""
    database = postgres.restored("").rpartition("/")[2]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="allotd-pgbouncer-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "users").write_text(f'"allotd" "{PASSWORD}"\n')
        settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": ""}
        settings |= {"log_connections": 0, "log_disconnections": 0}
        settings |= {"auth_type": "plain", "auth_file": folder / "users"}
        (folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n"
            + "".join(f"{key} = {value}\n" for key, value in settings.items())
        )
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        with subprocess.Popen(
            [PGBOUNCER, folder / "ini"], user=user, stderr=subprocess.PIPE
        ) as process:
            try:
                assert any(b"process up" in line for line in process.stderr)
                yield f"postgresql://allotd:{PASSWORD}@127.0.0.1:{port}/{database}"
            finally:
                process.kill()
