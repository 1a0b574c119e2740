"""A PostgreSQL of the tests' own, which listens on a Unix socket alone."""

import os
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

PASSWORD = "s3cret:/@word"


class Postgres:
    """Its user `reader` needs `PASSWORD`, and may write too: only fedrec keeps it from that."""

    def __init__(self):
        found = shutil.which("initdb") or max(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
        )
        if not found:
            (pytest.fail if os.environ.get("FEDREC_TESTS_NEED_POSTGRES") else pytest.skip)(
                "PostgreSQL is not installed"
            )
        self._programs, self._user = Path(found).parent, None if os.geteuid() else "nobody"
        self.folder = Path(tempfile.mkdtemp(dir="/tmp"))  # short enough for a socket's path
        (self.folder / "password").write_text(PASSWORD)
        if self._user:  # it refuses to run as root
            shutil.chown(self.folder, self._user)
        self._run(
            "initdb",
            "-N",
            "-U",
            "reader",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "--no-locale",
        )
        self.url = f"postgresql://reader@/postgres?host={self.folder}"

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=True, capture_output=True)

    def start(self):
        options = f"-k {self.folder} -c listen_addresses='' -c fsync=off -c DateStyle='SQL,DMY'"
        self._run("pg_ctl", "-w", "-l", "log", "-o", options, "start")

    def stop(self):
        self._run("pg_ctl", "-w", "-m", "fast", "stop")

    def execute(self, sql, file=None):
        import psycopg2

        connection = psycopg2.connect(self.url, password=PASSWORD)
        with closing(connection), connection, connection.cursor() as cursor:
            cursor.copy_expert(sql, file) if file else cursor.execute(sql)
            return cursor.fetchall() if cursor.description else None
