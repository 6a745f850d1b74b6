"""A process that adds every kind of work, until the gate `stop` opens or a fault kills it.

It notes each add that has returned. For the outboxes, the database says what was committed.
"""

import asyncio
import itertools
import random
import socket
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Thread

import django.db
import httpx2
import sqlalchemy as sa
import uvicorn
from service import (
    TENANTS,
    app,
    ask,
    call_provider,
    deliver,
    engine,
    index,
    load,
    orders,
    summarise,
    travel,
    wander,
    work,
)
from sqlalchemy.orm import Session

from nextcall import PartlyAddedError, UnavailableError
from nextcall.web import Access, console
from tests.kit import is_open, note


class RollBackError(Exception):
    pass


def add_jobs(name, chance):
    options = chance.choice(
        [{}, {}, {"queue": "limited"}, {"queue": "paced"}, {"delay": 1}, {"key_by": "name"}]
    )
    count = 1 if "key_by" in options else chance.choice([1, 1, 1, 40])
    names = [f"{name}.{number}" for number in range(count)]
    if chance.random() < 0.3:
        calls = [call_provider(one) for one in names]
    else:
        calls = [work(one, fails_once=chance.random() < 0.05) for one in names]
    app.add_many(calls, **options)
    note("added", names)


def serve_tenants(name, chance):
    """These requests come at the same moment, so their jobs share a pack."""
    queue = chance.choice(["default", "limited", "shared"])

    async def request(own_name):
        call = chance.choice([work, call_provider])(own_name)
        await app.aio.add(call, group=chance.choice(TENANTS), queue=queue)
        note("added", [own_name])

    async def all_requests():
        await asyncio.gather(*(request(f"{name}.{number}") for number in range(6)))

    asyncio.run(all_requests())


def edit_a_document(name, chance):
    for version in range(chance.randint(1, 5)):
        app.add(index(name, version), key=name, if_exists="replace", delay=chance.choice([0, 0.3]))
        note("edited", name, version)
        time.sleep(chance.uniform(0, 0.5))


def add_a_batch(name, chance):
    are_bad = [chance.random() < 0.02 for _ in range(chance.choice([0, 1, 20, 150]))]
    note("batch began", name, len(are_bad), sum(are_bad))
    calls = (load(name, row, is_bad) for row, is_bad in enumerate(are_bad))
    app.batch(calls, then=summarise(name), key=name, queue=chance.choice(["default", "paced"]))
    note("batch added", name)


def add_jobs_with_steps(name, chance):
    options = chance.choice([{}, {}, {"key_by": "name"}, {"group": chance.choice(TENANTS)}])
    names = [
        f"{name}.{number}" for number in range(1 if "key_by" in options else chance.choice([1, 12]))
    ]
    app.add_many(map(travel, names), **options)
    note("added", names)


def ask_and_answer(name, chance):
    id = app.add(ask(name), key=name)
    time.sleep(chance.choice([0, 0.5]))
    if chance.random() < 0.5:
        app.send(id, "answer", name)
    else:
        with Session(engine) as session, session.begin():
            app.send(id, "answer", name, session=session)
    note("added", [name])


def append_events(name, chance):
    """Each endpoint gets its events in one way, since a direct add may overtake an outbox's row."""
    prefix, _, number = name.rpartition(".")
    way = chance.choice(["direct", "django", "sqlalchemy"])
    endpoint, options = f"{prefix}.{way}", {"if_exists": "append", "group": TENANTS[0]}
    for event in range(10 * int(number), 10 * int(number) + chance.randint(1, 4)):
        with ExitStack() as transaction:
            if way == "django":
                transaction.enter_context(django.db.transaction.atomic())
            elif way == "sqlalchemy":
                options["session"] = session = transaction.enter_context(Session(engine))
                transaction.enter_context(session.begin())
            app.add(deliver(endpoint, event), key=endpoint, **options)
        note("added", [f"{endpoint}.{event}"])


def add_and_remove(name, chance):
    id = app.add(wander(name), key=chance.choice([name, None]))
    remove_soon(id, name, chance)


def add_a_pack_and_remove_each(name, chance):
    app.add_many((wander(f"{name}.{number}") for number in range(3)), group=name)
    # A list may show a job twice while it moves from one record to the next.
    names = {entry.id: entry.call.kwargs["name"] for entry in app.list(kind="job", group=name)}
    for id, own_name in names.items():
        remove_soon(id, own_name, chance)


def remove_soon(id, name, chance):
    time.sleep(chance.uniform(0, 2))
    if app.remove(id):
        note("removed", name, time.monotonic())
    elif not is_open("stop"):
        note("producer failed", f"{id} was not removed")


def serve_the_api():
    """Serve it from this process, so that the producer's faults strike it too."""
    listener = socket.create_server(("127.0.0.1", 0))
    config = uvicorn.Config(console(app, allow=lambda request: Access()), log_level="warning")
    Thread(target=uvicorn.Server(config).run, args=[[listener]], daemon=True).start()
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
    return httpx2.Client(base_url=address, timeout=None, trust_env=False)


def add_over_http(name, chance):
    """A request with an idempotency key is repeated until it has been acknowledged twice."""
    has_key = chance.random() < 0.5
    request = {
        "json": {"arguments": [name], "options": {"group": chance.choice(TENANTS)}},
        "headers": {"Connection": "close"} | ({"Idempotency-Key": name} if has_key else {}),
    }
    acknowledged = []
    while len(acknowledged) < 1 + has_key and not is_open("stop"):
        response = api.post("/add/charge", **request)
        assert response.status_code in (200, 503), response.text
        if response.is_success:
            acknowledged.append(response.json()["id"])
            note("added", [name])
        elif not has_key:
            return
        time.sleep(0.5)
    assert len(set(acknowledged)) <= 1, acknowledged


def add_the_jobs_of_an_order(name, chance, **session):
    app.add(work(f"{name}.keyed"), key=name, **session)
    app.add(work(f"{name}.unkeyed"), group=chance.choice(TENANTS), **session)
    if chance.random() < 0.2:
        raise RollBackError


def order_with_django(name, chance):
    with django.db.transaction.atomic(), django.db.connection.cursor() as cursor:
        cursor.execute("INSERT INTO orders VALUES (%s)", [name])
        add_the_jobs_of_an_order(name, chance)


def order_with_sqlalchemy(name, chance):
    with Session(engine) as session, session.begin():
        session.execute(orders.insert().values(name=name))
        add_the_jobs_of_an_order(name, chance, session=session)


# Each of these runs on a thread of its own, with so many seconds between two calls.
PAUSES = {
    add_jobs: 0.5,
    serve_tenants: 2.5,
    edit_a_document: 2.0,
    add_a_batch: 8.0,
    add_jobs_with_steps: 4.0,
    ask_and_answer: 5.0,
    append_events: 4.0,
    add_and_remove: 6.0,
    add_a_pack_and_remove_each: 8.0,
    add_over_http: 3.0,
    order_with_django: 2.5,
    order_with_sqlalchemy: 2.5,
}


def is_expected(error):
    """Temporal may be out of reach, and a frozen worker may hold SQLite's lock."""
    is_locked = (django.db.OperationalError, sa.exc.OperationalError)
    cause = error.__cause__ if isinstance(error, PartlyAddedError) else error
    return isinstance(cause, (UnavailableError, RollBackError, *is_locked))


def repeat(produce):
    prefix = f"{produce.__name__}.{sys.argv[1]}"
    chance = random.Random(prefix)
    for number in itertools.count():
        if is_open("stop"):
            return
        try:
            produce(f"{prefix}.{number}", chance)
        except Exception as error:
            if not is_expected(error):
                note("producer failed", traceback.format_exc())
        time.sleep(PAUSES[produce])


api = serve_the_api()
with ThreadPoolExecutor(len(PAUSES)) as threads:
    threads.map(repeat, PAUSES)
