"""Runs the Django project in `site/`, each step in a process of its own."""

import json
import os
import shutil
from pathlib import Path

import psycopg
import pytest

from tests.forkserver import DATABASE_LIBRARIES
from tests.support import Service

POSTGRES = os.environ.get("TEST_POSTGRES_PORT")
ALIASES = ("default", "billing", "archive")


class Site(Service):
    def __init__(self, folder, address, database="sqlite"):
        super().__init__(folder, address)
        self.libraries = DATABASE_LIBRARIES
        shutil.copytree(Path(__file__).parent / "site", folder, dirs_exist_ok=True)
        make = self._postgres if database == "postgres" else self._sqlite
        databases = {alias: make(alias) for alias in ALIASES}
        self.spec = "shop:app"
        self.env = {"SHOP": json.dumps({"name": self.name, "databases": databases})}
        self.use("no_jobs.py")
        self.step("migrate")

    def _sqlite(self, alias):
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(self.folder / alias)}

    def _postgres(self, alias):
        if not POSTGRES:
            pytest.skip("no PostgreSQL: set TEST_POSTGRES_PORT, or run .ci/run")
        name = f"{self.name}_{alias}"
        with psycopg.connect(host="127.0.0.1", port=POSTGRES, user="postgres") as admin:
            admin.autocommit = True
            admin.execute(f"CREATE DATABASE {name}")
        where = {"HOST": "127.0.0.1", "PORT": POSTGRES, "USER": "postgres"}
        return {"ENGINE": "django.db.backends.postgresql", "NAME": name, **where}

    def worker_without_relay(self):
        """So that a test decides when a row is sent again."""
        self.env["SHOP_WITHOUT_RELAY"] = "1"
        self.worker()
        del self.env["SHOP_WITHOUT_RELAY"]

    def step(self, name, *arguments, status=0):
        printed = self.python("steps.py", name, *arguments, status=status, forked=True).stdout
        return json.loads(printed.splitlines()[-1]) if printed else None

    def ran(self):
        return sorted(name for name, _ in self.notes("ran"))

    def forget(self):
        (self.folder / "ledger").unlink(missing_ok=True)
