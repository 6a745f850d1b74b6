"""What the tests do inside the project: `python steps.py NAME ARGUMENTS...` prints JSON."""

import json
import os
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from unittest.mock import patch

from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import OperationalError, connection, connections, router, transaction
from django.test import Client
from django.utils import timezone
from shop import HERE, app, forever, once, until, work
from tasks import ends, foreign, second_try, starts_slowly, summary

from nextcall import NotFoundError, UnavailableError
from nextcall.base.clock import clock
from nextcall.base.loops import hub
from nextcall.client import deduplication
from nextcall.model import records
from nextcall.outbox.background import BackgroundSender
from nextcall.web.django.models import OutboxRow
from nextcall.web.django.table import DjangoTable


class CrashError(BaseException):
    """Nothing catches it, so it leaves the table and Temporal as a killed process would."""


@contextmanager
def crashing_in(owner, method):
    has_crashed = threading.Event()

    def crash(*args, **kwargs):
        has_crashed.set()
        raise CrashError

    with patch.object(owner, method, crash), patch("threading.excepthook"):
        yield
        assert has_crashed.wait(60), f"{method} was never called"
    app.aio.outbox = type(app.aio.outbox)(app)  # As in a new process.


@contextmanager
def rolled_back(alias="default"):
    with suppress(KeyError), transaction.atomic(using=alias):
        yield
        raise KeyError


def settle():
    """Wait until every job has run. A dry run first waits for Temporal's lists."""
    until(lambda: not app.remove(kind="job", dry_run=True))


def wait_until_finished(id):
    until(lambda: (entry := app.get(id)) and entry.state == "finished")


def rows():
    return sum(OutboxRow.objects.using(alias).count() for alias in ("default", "billing"))


def migrate():
    """From the previous release's tables. The archive is never migrated, and so has none."""
    for alias in ("default", "billing"):
        call_command("migrate", "nextcall", "0001", database=alias, verbosity=0)
        call_command("migrate", database=alias, verbosity=0)
    call_command("migrate", "nextcall", "0001", verbosity=0)
    call_command("migrate", verbosity=0)


def order_and_messages():
    """The first commit's process dies before it has claimed its rows."""
    with crashing_in(DjangoTable, "claim"), transaction.atomic():
        for name in "ab":
            app.add(work(name), key="in order", if_exists="append")
    with transaction.atomic():
        id = app.add(work("c").on("go"), key="in order", if_exists="append")
    with rolled_back():
        app.send(id, "go")
    waiting = until(lambda: (entry := app.get(id)) and entry.waits_for)
    with transaction.atomic():
        app.add(work("d"), key="in order", if_exists="append")
        app.send(id, "go")
    app.wait(id, timeout="1m")
    return waiting


def send_after_an_outer_rollback():
    with rolled_back("billing"), transaction.atomic():
        id = app.add(work("a").on("go"), key="k")
    try:
        with transaction.atomic(using="billing"):
            app.send(id, "go")
    except NotFoundError:
        return "not found"


def order_across_nested_databases():
    """The key's first job is added in the outer block, and then in the inner one."""

    def append(name):
        call = work(name).on("go") if name.endswith("1") else work(name)
        return app.add(call, key=name[0], if_exists="append")

    # With no sender, the relay takes the databases in turn, as it does after a crash.
    with patch.object(BackgroundSender, "note_commit"), transaction.atomic(using="billing"):
        first = append("a1")
        with transaction.atomic():
            append("a2")
            app.send(first, "go")
            second = append("b1")
        append("a3")
        append("b2")
        with rolled_back("billing"):
            append("b rolled back")
        app.send(second, "go")
        with transaction.atomic():
            append("b3")
    app.aio.outbox.relay(older_than=0)
    for id in (first, second):
        app.wait(id, timeout="1m")
    return rows()


def remove_while_the_outbox_cannot_be_read():
    """Return how two tries end then, and one afterwards. Another process has committed the job.

    The routers deny that the table is there, and cannot answer outside a request.
    """
    with patch.object(BackgroundSender, "note_commit"), transaction.atomic():
        id = app.add(work("removed"), key="unread", delay="1h")
    app.aio.outbox._with_table.clear()  # This process has not seen the table yet.
    endings = []
    with (
        patch("nextcall.web.django.outbox.is_migrated", side_effect=OperationalError("refused")),
        patch.object(router, "allow_migrate_model", return_value=False),
        patch.object(router, "db_for_write", side_effect=AttributeError("no tenant")),
    ):
        for _ in range(2):
            try:
                endings.append(app.remove(id))
            except UnavailableError:
                endings.append("unavailable")
    return [*endings, app.remove(id)]


def adds_inside_a_block_on_a_replica():
    """For this step, the database "billing" refuses to take rows."""

    def refuse_inserts(execute, sql, *rest):
        if sql.startswith("INSERT"):
            raise OperationalError("attempt to write a readonly database")
        return execute(sql, *rest)

    with connections["billing"].execute_wrapper(refuse_inserts):
        with rolled_back("billing"), transaction.atomic():
            app.add(work("rolled back"))
        with transaction.atomic(using="billing"):
            with transaction.atomic():
                app.add(work("first"), key="a", if_exists="append")
            id = app.add(work("second"), key="a", if_exists="append")
    app.wait(id, timeout="1m")
    return rows()


def race():
    """Three relays compete with a commit for its rows, and take over each other's claims."""
    done = threading.Event()

    def relay():
        while not done.wait(0.01):
            app.aio.outbox.relay(older_than=0)

    relays = [threading.Thread(target=relay) for _ in range(3)]
    for thread in relays:
        thread.start()
    with transaction.atomic():
        for number in range(60):
            app.add(work(f"keyed {number}"), key=f"race {number}")
            app.add(work(f"unkeyed {number}"))
    until(lambda: not rows())
    done.set()
    for thread in relays:
        thread.join()
    settle()


def crash_before_the_delete():
    wait_until_finished(app.add(work("key used before"), key="used"))
    app.add(forever("joined"))
    with crashing_in(DjangoTable, "delete"), transaction.atomic():
        ending = [
            app.add(work("new key"), key="new"),
            app.add(work("key used again"), key="used"),
            app.add(once("agent")),
        ]
        removed = [
            app.add(work("removed"), key="removed", delay="1h"),
            app.add(forever("new")),
            app.add(forever("joined")),
            app.add(work("cron"), cron="0 0 1 1 *"),
        ]
        app.add(work("unkeyed 1"))
        app.add(work("unkeyed 2"))
    for id in ending:
        wait_until_finished(id)
    with patch.object(app.aio.outbox, "relay"):  # `remove` would send the rows first.
        assert [app.remove(id) for id in removed] == [1, 1, 1, 1]
    wait_until_finished(app.add(work("key used since"), key="new"))
    left = rows()
    app.aio.outbox.relay(older_than=0)
    wait_until_finished(ending[2])
    settle()
    return {"rows": [left, rows()], "came back": [id for id in removed if app.get(id)]}


def crash_before_the_send():
    """Each id has been used before, so Temporal's having seen it proves nothing."""
    wait_until_finished(app.add(work("first"), key="unsent"))
    app.remove(app.add(forever("unsent")))
    app.remove(app.add(work("unsent"), cron="0 0 1 1 *"))
    with crashing_in(deduplication, "put"), transaction.atomic():
        app.add(work("second"), key="unsent")
        ids = [app.add(forever("unsent")), app.add(work("unsent"), cron="0 0 1 1 *")]
    app.aio.outbox.relay(older_than=0)
    settle()
    return [app.remove(id) for id in ids]


def stall_before_the_start():
    """A sender that found its job still owed goes on after another has sent it."""
    wait_until_finished(app.add(work("first"), key="stalled"))
    record, store = app.aio.plan(work("second"), {"key": "stalled"}), app.aio.store
    checkpoint = hub().wait(store.checkpoint(record))
    hub().wait(store.put_once(record, checkpoint))
    wait_until_finished(record.id)

    async def as_it_saw_before(*args):
        return True

    deduplication._must_be_stored = as_it_saw_before
    hub().wait(store.put_once(record, checkpoint))
    settle()


def savepoints_and_packs():
    ids, sent = {}, []
    put = deduplication.put

    async def counting(server, record, checkpoint):
        sent.append(len(record.items))
        await put(server, record, checkpoint)

    deduplication.put = counting
    with transaction.atomic():
        with rolled_back():
            app.add(work("rolled back first"))
        for number in range(100):
            ids[f"kept {number}"] = app.add(work(f"kept {number}"))
            with rolled_back():
                app.add(work("rolled back"))
        savepoint = transaction.savepoint()
        app.add(work("rolled back by hand"))
        transaction.savepoint_rollback(savepoint)
    settle()
    return {"ids": ids, "sent": sent}


def commit_and_exit():
    for number in range(3):
        with transaction.atomic():
            app.add(work(f"script {number}"), group=f"tenant {number}")


def rows_of_the_previous_release():
    def write(record):
        with connection.cursor() as cursor:
            cursor.execute(
                "INSERT INTO nextcall_outbox (entry, record, created, error) "
                "VALUES (%s, %s, %s, '')",
                [record.id, records.dump(record).decode(), timezone.now().replace(tzinfo=None)],
            )

    for options in ({}, {"key": "old unsent"}):
        write(app.aio.plan(work(f"unsent {bool(options)}"), options))
    for options in ({}, {"key": "old sent"}):
        write(record := app.aio.plan(work(f"sent {bool(options)}"), options))
        hub().wait(app.aio.put(record))
    settle()
    with crashing_in(DjangoTable, "read"), transaction.atomic():
        app.add(work("new"))
    unsendable = unsendable_rows()
    app.aio.outbox.relay(older_than=0)
    settle()
    return [unsendable, rows()]


def unsendable_rows():
    return [[one.id, one.why] for one in app.status().problems if one.kind == "unsendable"]


def write_a_broken_row():
    with transaction.atomic(using="billing"):
        id = app.add(work("broken"), key="broken")
        OutboxRow.objects.using("billing").update(record="{}")
    return id


def status_with_a_database_out_of_reach():
    connections.settings["default"]["NAME"] = "no/such/database"
    return unsendable_rows()


def delete_the_broken_row():
    OutboxRow.objects.using("billing").delete()
    return unsendable_rows()


def add_on_a_clock_that_is_ahead():
    """Return by how much the row's date is ahead of Temporal's clock."""
    real_time = time.time
    with (
        patch("time.time", lambda: real_time() + 120),
        patch("django.utils.timezone.now", lambda now=timezone.now: now() + timedelta(minutes=2)),
        crashing_in(DjangoTable, "read"),
        transaction.atomic(),
    ):
        clock.adopt(-120)
        app.add(work("ahead"))
    clock.adopt(0)
    ahead = OutboxRow.objects.get().created.timestamp() - time.time()
    # A process that has never reached Temporal has only its own clock.
    OutboxRow.objects.update(created=timezone.now() + timedelta(minutes=2))
    sent = app.aio.outbox.relay(older_than=2)
    settle()
    return [ahead, sent]


def refusal_in(*aliases):
    with ExitStack() as blocks:
        for alias in aliases:
            blocks.enter_context(transaction.atomic(using=alias))
        try:
            app.add(work(" and ".join(aliases)))
        except ImproperlyConfigured as error:
            return str(error)
    return None


def adds_on_unmigrated_databases():
    refusals = [["archive", refusal_in("archive")], ["archive", refusal_in("default", "archive")]]
    call_command("migrate", "nextcall", "0001", verbosity=0)
    app.aio.outbox = type(app.aio.outbox)(app)  # It has not seen the table yet.
    refusals.append(["default", refusal_in("default")])
    call_command("migrate", "nextcall", "zero", verbosity=0)
    refusals.append(["default", refusal_in("default")])
    call_command("migrate", verbosity=0)
    assert refusal_in("default") is None
    settle()
    return {"refusals": refusals, "rows": rows()}


def first_add_beside_another_writer():
    """The other writer commits only once our transaction has come to its INSERT."""
    is_writing, is_inserting = threading.Event(), threading.Event()

    def write():
        with transaction.atomic():
            OutboxRow.objects.update(error=None)
            is_writing.set()
            is_inserting.wait(60)

    def report(execute, sql, *others):
        if sql.startswith("INSERT"):
            is_inserting.set()
        return execute(sql, *others)

    threading.Thread(target=write).start()
    is_writing.wait(60)
    with connection.execute_wrapper(report), transaction.atomic():
        app.add(work("waited"))
    settle()


def a_row_that_is_refused():
    with transaction.atomic():
        id = app.add(forever("refused"), group="refused")
        app.add(work("behind it"))
        OutboxRow.objects.filter(entry=id).update(record="{}")
    app.aio.outbox.relay(older_than=0)
    (error,) = OutboxRow.objects.values_list("error", flat=True)
    OutboxRow.objects.all().delete()
    settle()
    return error


def several_databases():
    for outer, inner in (("default", "billing"), ("billing", "default")):
        with transaction.atomic(using=outer):
            with transaction.atomic(using=inner):
                app.add(work(f"{inner} in {outer}"))
            with rolled_back(inner):
                app.add(work("the inner block rolled back"))
        with rolled_back(outer), transaction.atomic(using=inner):
            app.add(work("the outer block rolled back"))
        app.aio.outbox.relay(older_than=0)
    with rolled_back("billing"):
        app.add(work("its only block rolled back"))
    with transaction.atomic(using="billing"):
        app.add(work("billing"))
    assert Client().get("/nested").status_code == 200
    app.aio.outbox.relay(older_than=0)
    settle()
    for alias in ("default", "billing"):
        OutboxRow.objects.using(alias).update(created=timezone.now().replace(year=2001))
    app.aio.outbox.relay(older_than=0)
    return rows()


def jobs_passed_on_in_the_web_pool():
    assert Client().get("/passing_on").status_code == 200
    until(lambda: (HERE / "ledger").exists() and "committed" in (HERE / "ledger").read_text())
    settle()


def die_after_both_commits():
    with transaction.atomic():
        transaction.on_commit(lambda: os.kill(os.getpid(), 9))
        with transaction.atomic(using="billing"):
            app.add(work("both"))


def die_after_a_routed_commit():
    with transaction.atomic(using="billing"):
        transaction.on_commit(lambda: os.kill(os.getpid(), 9), using="billing")
        app.add(work("routed"))


def relay():
    app.aio.outbox.relay(older_than=0)
    settle()


def a_test_beside_real_rows():
    with crashing_in(DjangoTable, "read"), transaction.atomic():
        app.add(work("real"))
    with app.testing() as jobs:
        added = len(jobs.added)
    relay()
    return added


def manual_transactions():
    transaction.set_autocommit(False)
    app.add(work("rolled back"))
    transaction.rollback()
    app.add(work("committed"))
    with transaction.atomic():
        app.add(work("committed in a block"))
    with rolled_back():
        app.add(work("its block rolled back"))
    transaction.commit()
    transaction.set_autocommit(True)
    until(lambda: not rows())
    transaction.set_autocommit(False)
    app.add(work("committed before a rollback"))
    transaction.commit()
    transaction.rollback()
    connections.close_all()
    relay()
    return rows()


def finished(result):
    until(lambda: result.refresh() or result.is_finished)
    assert result.enqueued_at <= result.started_at <= result.finished_at
    return [result.id, summary(result)]


def tasks_on_both_backends(*endings):
    ours = [ends.enqueue(how) for how in endings]
    theirs = [summary(ends.using(backend="immediate").enqueue(how)) for how in endings]
    return {"ours": [finished(result) for result in ours], "theirs": theirs}


def unusual_tasks():
    results = {
        "another backend": foreign.using(backend="default").enqueue("fine"),
        "any queue": ends.using(queue_name="made up").enqueue("fine"),
        "retried": second_try.using(backend="patient").enqueue(),
        "timed out": starts_slowly.using(backend="hasty").enqueue("slow"),
        "too large": ends.enqueue("too large"),
        "receiver fails": ends.enqueue("receiver fails"),
    }
    return {name: finished(result) for name, result in results.items()}


def expired_task():
    result = ends.using(backend="perishable").enqueue("fine")
    until(lambda: result.refresh() or result.is_finished)
    return summary(result)


def times_with_the_servers_clock_off_by(seconds):
    """The three times of a task that succeeded, and of one that failed."""
    get, times = app.get, []

    def get_with_another_clock(id):
        entry = get(id)
        return replace(entry, last_run=entry.last_run + timedelta(seconds=int(seconds)))

    results = [ends.enqueue("fine"), ends.enqueue("exit")]
    for result in results:
        finished(result)
    app.get = get_with_another_clock
    for result in results:
        result.refresh()
        moments = (result.enqueued_at, result.started_at, result.finished_at)
        times.append([moment.timestamp() for moment in moments])
    return times


def error_class_that_was_stored_under_its_former_path():
    result = ends.enqueue("too large")
    finished(result)
    get = app.get

    def get_as_stored_before(id):
        entry = get(id)
        traceback = entry.traceback.replace("nextcall.base.errors.", "nextcall.model.errors.")
        assert traceback != entry.traceback
        return replace(entry, traceback=traceback)

    app.get = get_as_stored_before
    result.refresh()
    return result.errors[0].exception_class.__name__


def foreign_result(id):
    return summary(ends.get_backend().get_result(id))


def unit_tests():
    call_command("test", "unit_tests", verbosity=0)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
