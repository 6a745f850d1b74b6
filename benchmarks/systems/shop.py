"""The site of the benchmark. Each request writes an order and adds a job, in one transaction.

BENCH_ORM names its ORM, and BENCH_POSTGRES the port of its database.
"""

import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from statistics import median
from typing import Any

from benchmarks.systems.job import begin

ORM = os.environ.get("BENCH_ORM")
PORT = os.environ.get("BENCH_POSTGRES")
USER = PASSWORD = "shop"
TENANTS = 50
_NEW_ORDER = "INSERT INTO orders (tenant) VALUES ('{}')"


@cache
def engine() -> Any:
    from sqlalchemy import create_engine

    return create_engine(f"postgresql+psycopg://{USER}:{PASSWORD}@127.0.0.1:{PORT}/postgres")


def set_up_django(**more: object) -> None:
    import django
    from django.conf import settings

    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": USER}
    database |= {"PASSWORD": PASSWORD, "HOST": "127.0.0.1", "PORT": str(PORT)}
    settings.configure(DATABASES={"default": database}, **more)
    django.setup()


@contextmanager
def order_of(tenant: str) -> Iterator[Any]:
    """A request's transaction. It gives SQLAlchemy's session, or None with Django."""
    if ORM == "django":
        from django.db import connection, transaction

        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute(_NEW_ORDER.format(tenant))
            yield None
    else:
        from sqlalchemy import text
        from sqlalchemy.orm import Session

        with Session(engine()) as session, session.begin():
            session.execute(text(_NEW_ORDER.format(tenant)))
            yield session


def some_tenant() -> str:
    return f"tenant-{random.randrange(TENANTS)}"


def wait_for_the_others() -> None:
    """The site's processes all begin when the benchmark closes their input."""
    print(0, flush=True)
    sys.stdin.read()


def serve(request: Callable[[int, str], object], count: int) -> None:
    """Print when the first request began, and the median time of a request."""
    with order_of("warming up"):
        pass
    wait_for_the_others()
    begin()
    times = []
    for n in range(count):
        began = time.perf_counter()
        request(n, some_tenant())
        times.append(time.perf_counter() - began)
    print(median(times))
