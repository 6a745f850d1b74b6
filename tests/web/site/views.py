import asyncio
import time
from contextlib import suppress

from asgiref.sync import sync_to_async
from django.core.wsgi import get_wsgi_application
from django.db import connection, transaction
from django.http import JsonResponse
from django.urls import path
from shop import app, note, work

from nextcall import Call


def query():
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1")
        return cursor.fetchone()[0]


@app.job
def plain() -> None:
    note("queried", "plain", query())


@app.job
async def awaited() -> None:
    time.sleep(0.05)  # Under gevent this lets requests run in the middle of a task's step.
    await asyncio.sleep(0)
    note("queried", "awaited", await sync_to_async(query)())


def verbs(request):
    id = app.add(work("keyed"), key="keyed", delay="1h")
    app.add(work("cron"), cron="0 0 1 1 *")
    with transaction.atomic():
        app.add(work("in a transaction"))
    count = app.add_many(work(f"many {number}") for number in range(3))
    app.after_response(plain())
    app.after_response(awaited())
    return JsonResponse([app.get(id).state, count, query()], safe=False)


def add(request):
    note("adding")
    app.add(Call("work", "slow server"))
    return JsonResponse(query(), safe=False)


@app.job
def pass_on_in_transactions() -> None:
    with suppress(KeyError), transaction.atomic():
        app.after_response(work("passed on and rolled back"))
        raise KeyError
    with transaction.atomic():
        app.after_response(work("passed on and committed"))


def passing_on(request):
    app.after_response(pass_on_in_transactions())
    return JsonResponse({})


def nested(request):
    with transaction.atomic():
        with transaction.atomic(using="billing"):
            app.after_response(work("held and committed"))
        with suppress(KeyError), transaction.atomic(using="billing"):
            app.after_response(work("held and rolled back"))
            raise KeyError
    return JsonResponse({})


urlpatterns = [
    path("query", lambda request: JsonResponse(query(), safe=False)),
    *(path(view.__name__, view) for view in (verbs, add, passing_on, nested)),
]
application = get_wsgi_application()
