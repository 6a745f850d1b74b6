"""`add(..., session=)` is part of the session's transaction, on SQLite and on PostgreSQL."""

import asyncio
import inspect
import os
import signal
import threading
import time
from contextlib import ExitStack, suppress
from unittest.mock import Mock, patch

import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata, produce_migrations, render_python_code
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from nextcall import App, Call, InvalidError, NotFoundError, PartlyAddedError, UnavailableError
from nextcall.base.loops import hub
from nextcall.outbox.background import BackgroundSender
from nextcall.outbox.table import Claim
from nextcall.sqlalchemy import use_outbox
from nextcall.sqlalchemy.table import SQLAlchemyTable, begin_on, define_table
from tests.forkserver import DATABASE_LIBRARIES
from tests.link import Link
from tests.support import Service
from tests.waiting import until

POSTGRES = os.environ.get("TEST_POSTGRES_PORT")
SQLITE, ASYNC_SQLITE = "sqlite", "sqlite+aiosqlite"
PSYCOPG, ASYNC_PSYCOPG = "postgresql+psycopg", "postgresql+psycopg_async"
DRIVERS = [SQLITE, ASYNC_SQLITE, PSYCOPG, ASYNC_PSYCOPG]


class Shop(Service):
    """Lets one test drive a sync or an async engine: `do` awaits whatever needs it."""

    def __init__(self, folder, address, driver):
        super().__init__(folder, address)
        self.libraries = DATABASE_LIBRARIES
        url = self._postgres(driver) if "postgres" in driver else f"{driver}:///{folder}/shop.db"
        (folder / "database-url").write_text(url)
        jobs = self.use("sqlalchemy/outbox_jobs.py")
        self.work, self.engine, self.is_async = jobs.work, jobs.engine, jobs.IS_ASYNC
        self.verbs = self.app.aio if self.is_async else self.app
        self.observer = sa.create_engine(
            url.replace("+aiosqlite", "").replace("psycopg_async", "psycopg")
        )
        jobs.Base.metadata.create_all(self.observer)
        self._runner = asyncio.Runner()

    def _postgres(self, driver):
        if not POSTGRES:
            pytest.skip("no PostgreSQL: set TEST_POSTGRES_PORT, or run .ci/run")
        with psycopg.connect(host="127.0.0.1", port=POSTGRES, user="postgres") as admin:
            admin.autocommit = True
            admin.execute(f"CREATE DATABASE {self.name}")
        return f"{driver}://postgres@127.0.0.1:{POSTGRES}/{self.name}"

    def do(self, result):
        async def awaited():
            return await result

        return self._runner.run(awaited()) if inspect.isawaitable(result) else result

    def session(self, bind=None, **options):
        return (AsyncSession if self.is_async else Session)(bind or self.engine, **options)

    def add(self, session, name, **options):
        return self.do(self.verbs.add(self.work(name), session=session, **options))

    def rows(self):
        with self.observer.connect() as connection:
            return connection.execute(self.module.outbox.select()).all()

    def ran(self, count):
        return sorted(name for name, _ in self.noted(count, "ran"))

    def close(self):
        self.do(self.engine.dispose())
        self.observer.dispose()
        self._runner.close()
        super().close()


@pytest.fixture
def link(temporal):
    with Link(temporal.address) as link:
        yield link


@pytest.fixture
def make_shop(temporal, tmp_path):
    with ExitStack() as stack:

        def make(driver, address=temporal.address):
            shop = Shop(tmp_path, address, driver)
            stack.callback(shop.close)
            return shop

        yield make


@pytest.fixture(params=DRIVERS)
def shop(request, make_shop):
    return make_shop(request.param)


def test_a_commit_sends_what_its_savepoints_left_as_one_pack(shop):
    store = shop.app.aio.store
    put_once = store.put_once = Mock(wraps=store.put_once)
    session = shop.session()
    shop.add(session, "rolled back")
    shop.do(session.rollback())
    shop.add(session, "closed")
    shop.do(session.close())

    ids = {"first": shop.add(session, "first")}
    savepoint = shop.do(session.begin_nested())
    shop.add(session, "dropped")
    shop.do(savepoint.rollback())
    savepoint = shop.do(session.begin_nested())
    ids["kept"] = shop.add(session, "kept")
    shop.do(savepoint.commit())
    many = [f"many {number}" for number in range(30)]
    assert shop.do(shop.verbs.add_many(map(shop.work, many), session=session)) == 30
    shop.do(session.commit())
    until(lambda: not shop.rows())
    assert [len(call.args[0].items) for call in put_once.call_args_list] == [32]

    shop.env["WITHOUT_RELAY"] = "1"
    shop.worker()
    assert shop.ran(32) == sorted([*ids, *many])
    assert ids.items() <= dict(shop.notes("ran")).items()


def test_a_session_inside_an_outer_transaction_sends_nothing_early(shop):
    connection = shop.do(shop.engine.connect())
    ids = {}
    for ending in ("rollback", "commit"):
        shop.do(connection.begin())
        session = shop.session(connection)
        ids[ending] = shop.add(session, ending, key=ending)
        shop.do(session.commit())
        assert shop.app.get(ids[ending]) is None
        shop.do(getattr(connection, ending)())

    # Without an outer transaction, the session's own commit sends the job.
    ids["own"] = shop.add(session, "own", key="own")
    shop.do(session.commit())
    assert shop.app.get(ids["own"])
    shop.do(connection.close())
    assert shop.app.aio.session_outbox.relay(0) == 1
    assert [name for name, id in ids.items() if shop.app.get(id)] == ["commit", "own"]


@pytest.mark.parametrize("driver", [ASYNC_SQLITE, PSYCOPG])
def test_after_a_crash_two_relays_make_one_job_of_each_row(make_shop, driver):
    shop = make_shop(driver)
    shop.python("service.py", 20, status=-signal.SIGKILL)
    assert len(shop.rows()) == 41
    workers = [shop.worker("--drain", wait=False) for _ in range(2)]
    assert [worker.wait(60) for worker in workers] == [0, 0]
    names = [f"{kind} {number}" for kind in ("keyed", "unkeyed") for number in range(20)]
    assert shop.ran(41) == sorted(["agent", *names])
    assert shop.rows() == []


@pytest.mark.parametrize("driver", [SQLITE, PSYCOPG])
@pytest.mark.parametrize("isolation", ["SERIALIZABLE", "AUTOCOMMIT"])
def test_a_claim_that_lost_one_row_changes_none(make_shop, driver, isolation):
    shop = make_shop(driver)
    with shop.observer.begin() as connection:
        row = {"batch": "b", "created": 0, "entry": "e", "record": "r"}
        connection.execute(shop.module.outbox.insert(), [row] * 3)
    engine = shop.engine.execution_options(isolation_level=isolation)
    table = SQLAlchemyTable(shop.module.outbox, lambda: begin_on(engine.connect))
    rows = table.read(after=0, limit=5, batches=["b"], before=0)
    assert table.claim([Claim(rows[2:], "e", "winner", "c")], 1)
    assert not table.claim([Claim(rows, "e", "loser", "c")], 2)
    assert sorted(row.record for row in shop.rows()) == ["r", "r", "winner"]


@pytest.mark.parametrize("driver", [SQLITE, ASYNC_PSYCOPG])
def test_in_an_outage_a_commit_succeeds_and_a_worker_sends_its_job(link, make_shop, driver, caplog):
    shop = make_shop(driver, link.address)
    link.cut()
    session = shop.session()
    session.add(shop.module.User(name="ada"))
    shop.add(session, "ada")
    shop.do(session.commit())
    until(lambda: "stay in the outbox" in caplog.text)
    assert len(shop.rows()) == 1
    link.mend()
    shop.worker()
    assert shop.ran(1) == ["ada"]
    until(lambda: not shop.rows())


def test_no_commit_waits_for_temporal_and_those_that_come_meanwhile_share_a_pack(shop):
    store, may_answer = shop.app.aio.store, threading.Event()
    put_once, sent = store.put_once, []

    async def put_when_it_answers(record, checkpoint):
        sent.append(len(record.items))
        await asyncio.to_thread(may_answer.wait)
        await put_once(record, checkpoint)

    store.put_once, session, ids = put_when_it_answers, shop.session(), {}
    for n in range(21):
        ids[f"job {n}"] = shop.add(session, f"job {n}", group=f"tenant {n}")
        shop.do(session.commit())
        until(lambda: sent)
    may_answer.set()
    assert shop.app.get(ids["job 20"]).state == "waiting"
    assert (sent, shop.rows()) == ([1, 20], [])
    shop.worker()
    assert dict(shop.noted(21, "ran")) == ids


@pytest.mark.parametrize("driver", [SQLITE, ASYNC_SQLITE])
def test_on_sqlite_the_next_transaction_does_not_lock_the_sender_out(make_shop, driver):
    shop = make_shop(driver)
    session = shop.session()
    with patch("nextcall.outbox.background._BRIEFLY", 60):
        first = shop.add(session, "first")
        shop.do(session.commit())
    assert shop.rows() == []
    shop.add(session, "takes the lock")
    assert shop.do(shop.verbs.get(first)).state == "waiting"
    shop.do(session.rollback())


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_verb_misses_nothing_in_a_database_that_lacks_the_table(make_shop, driver):
    shop = make_shop(driver)
    shop.module.outbox.drop(shop.observer)
    assert shop.app.remove(group="acme") == 0


def test_a_verb_raises_if_an_outbox_is_in_a_database_that_cannot_be_reached(make_shop):
    shop = make_shop(SQLITE)
    unreachable = sa.create_engine(f"sqlite:///{shop.folder}/no-folder/shop.db")
    use_outbox(shop.app, unreachable, shop.module.Base.metadata)
    with pytest.raises(UnavailableError, match="could not be sent from the outbox"):
        shop.app.remove(group="acme")


def test_a_verb_raises_if_its_job_may_be_in_an_outbox_that_cannot_be_read(make_shop):
    shop = make_shop(SQLITE)
    with patch.object(BackgroundSender, "note_commit"):  # Another process commits it.
        id = shop.add(session := shop.session(), "committed")
        session.commit()
    with patch.object(SQLAlchemyTable, "read", side_effect=ConnectionError("too many clients")):
        for verb in (shop.app.get, shop.app.remove, lambda _: shop.app.remove(group="acme")):
            with pytest.raises(UnavailableError, match="could not be sent from the outbox"):
                verb(id)
    assert shop.app.remove(id) == 1


@pytest.mark.parametrize("committed_by", ["this process", "another"])
def test_a_verb_raises_if_its_job_may_be_in_an_outbox_that_is_locked(make_shop, committed_by):
    shop = make_shop(SQLITE)
    stored = shop.app.add(shop.work("stored"), key="stored")
    session, outbox = shop.session(), shop.app.aio.session_outbox
    with patch.object(BackgroundSender, "note_commit") as note_commit:
        id = shop.add(session, "committed")
        session.commit()
    shop.add(session, "takes the lock")
    if committed_by == "this process":
        outbox.background().note_commit(*note_commit.call_args.args)

    with patch("nextcall.outbox.background._PATIENCE", 0.2):
        for verb in (shop.app.get, shop.app.remove, lambda _: shop.app.remove(group="acme")):
            with pytest.raises(UnavailableError, match="could not be sent from the outbox"):
                verb(id)
        assert shop.app.remove(stored) == 1
    session.rollback()

    def is_removed():
        with suppress(UnavailableError):  # The sender rests after a failure.
            return shop.app.remove(id) == 1

    until(is_removed)


def test_a_script_that_commits_and_exits_gets_its_jobs_sent(shop):
    shop.python("service.py", "exit")
    assert shop.rows() == []
    assert len(until(lambda: len(jobs := shop.app.list(kind="job")) == 3 and jobs)) == 3


def test_an_id_works_at_once_in_another_process_than_the_one_that_committed(make_shop):
    shop = make_shop(PSYCOPG)
    with shop.observer.begin() as connection:  # Nothing sends the rows of such a session.
        kept, removed = (shop.add(Session(connection), name, group=name) for name in "ab")
    assert shop.app.remove(removed) == 1
    assert shop.app.get(kept).state == "waiting"


def test_a_change_by_filters_reaches_what_another_process_has_just_committed(make_shop):
    shop = make_shop(PSYCOPG)
    with shop.observer.begin() as connection:
        shop.add(Session(connection), "a", group="acme")
    assert shop.app.remove(group="acme") == 1


def test_a_database_in_memory_gets_its_rows_sent(service):
    app, engine = App(service.name, address=service.address), sa.create_engine("sqlite://")
    table = use_outbox(app, engine, sa.MetaData())
    table.create(engine)
    with Session(engine) as session:
        id = app.add(Call("work"), session=session)
        session.commit()
        assert session.execute(table.select()).all() == []
    assert app.get(id).state == "waiting"
    assert [app.remove(id), app.remove(id), app.remove(group="acme")] == [1, 0, 0]


def test_a_database_error_after_the_commit_does_not_fail_it(make_shop, caplog):
    shop = make_shop(SQLITE)
    session = shop.session()
    shop.add(session, "private argument")
    session.execute(
        sa.text(
            "CREATE TRIGGER broken BEFORE UPDATE ON nextcall_sqlalchemy_outbox "
            "BEGIN SELECT RAISE(ABORT, 'the disk is full'); END"
        )
    )
    session.commit()
    until(lambda: "the disk is full" in caplog.text)
    assert "private argument" not in caplog.text
    assert len(shop.rows()) == 1


def test_status_shows_a_row_that_can_never_be_sent(shop):
    row = {"batch": "b", "created": 0, "entry": f"{shop.name}/job/-/work/k", "record": "{}"}
    with shop.observer.begin() as connection:
        connection.execute(shop.module.outbox.insert(), row)
    assert shop.app.status().healthy
    shop.app.aio.session_outbox.relay(0)
    (problem,) = shop.do(shop.verbs.status()).problems
    assert (problem.kind, problem.id) == ("unsendable", row["entry"])
    printed = " ".join(shop.cli("status", status=1).stdout.split())
    for words in ("not a record", "nextcall_sqlalchemy_outbox", "NULL"):
        assert words in problem.why
        assert words in printed


def test_a_row_that_its_own_transactions_agent_has_refused_can_be_tried_again(make_shop):
    shop = make_shop(SQLITE)
    app, session = shop.app, shop.session()

    @app.agent(every="1h")
    def poll(subject: str = "") -> None: ...

    for subject in ("first", "second"):
        id = app.add(poll(subject), session=session)
    session.commit()
    until(lambda: "unsendable" in [problem.kind for problem in app.status().problems])
    app.remove(id)
    with shop.observer.begin() as connection:
        connection.execute(shop.module.outbox.update().values(error=None))
    app.aio.session_outbox.relay(0)
    assert app.get(id).call == poll("second")


def test_status_works_though_some_databases_cannot_be_read(make_shop, caplog, monkeypatch):
    monkeypatch.setattr("nextcall.outbox.unsendable._PATIENCE", 1)
    shop = make_shop(SQLITE)
    row = {"batch": "b", "created": 0, "entry": "e", "record": "{}", "error": "it is broken"}
    with shop.observer.begin() as connection:
        connection.execute(shop.module.outbox.insert(), row)
    test_has_ended = threading.Event()
    for engine in (
        sa.create_engine(f"sqlite:///{shop.folder}/no-table.db"),
        sa.create_engine(f"sqlite:///{shop.folder}/no-folder/shop.db"),
        sa.create_engine("sqlite:///silent", creator=test_has_ended.wait),
    ):
        use_outbox(shop.app, engine, shop.module.Base.metadata)
    try:
        assert [problem.id for problem in shop.app.status().problems] == ["e"]
    finally:
        test_has_ended.set()
    for reason in ("no such table", "unable to open", "did not answer"):
        assert reason in caplog.text


def test_the_relay_does_not_wait_for_a_row_that_a_fast_clock_dated(make_shop):
    shop = make_shop(SQLITE)
    with shop.observer.begin() as connection:
        shop.add(Session(connection), "ada")
        connection.execute(shop.module.outbox.update().values(created=time.time() + 120))
    assert shop.app.aio.session_outbox.relay(2) == 1


def test_one_worker_relays_djangos_outbox_too_from_the_same_database(make_shop):
    shop = make_shop(SQLITE)
    shop.env["WITH_DJANGO"] = "1"
    shop.python("service.py", status=-signal.SIGKILL)
    shop.drain()
    assert shop.ran(2) == ["django", "sqlalchemy"]


def test_the_test_clock_sees_a_job_after_its_commit_and_never_after_a_rollback(shop):
    with shop.app.testing() as t:
        session = shop.session()
        shop.add(session, "rolled back")
        shop.do(session.rollback())
        shop.add(session, "committed")
        assert t.added == []
        shop.do(session.commit())
        assert t.added == [shop.work("committed")]
        t.advance()
        assert [run.outcome for run in t.runs] == ["ok"]


@pytest.mark.parametrize("driver", [PSYCOPG, ASYNC_PSYCOPG])
def test_the_test_clock_takes_a_commit_inside_a_suites_outer_transaction(make_shop, driver):
    shop = make_shop(driver)
    connection = shop.do(shop.engine.connect())
    shop.do(connection.begin())
    session = shop.session(connection, join_transaction_mode="create_savepoint")
    with shop.app.testing() as t:
        shop.add(session, "rolled back")
        shop.do(session.rollback())
        shop.add(session, "committed")
        shop.do(session.commit())
        assert t.added == [shop.work("committed")]
    shop.do(connection.close())


def test_every_sort_of_session_is_taken(make_shop):
    shop = make_shop(SQLITE)
    scoped = scoped_session(sessionmaker(shop.engine))
    by_model = Session(binds={shop.module.Base: shop.engine})
    with shop.app.testing() as t:
        for session in (scoped, by_model):
            shop.add(session, "sync")
            shop.do(shop.app.aio.add_many([shop.work("aio")], session=session))
            session.commit()
        assert t.added == [shop.work("sync"), shop.work("aio")] * 2


def test_a_job_can_be_added_during_a_flush(shop):
    session = shop.session()

    @sa.event.listens_for(shop.module.User, "after_insert")
    def welcome(mapper, connection, user):
        shop.app.add(shop.work(user.name), session=sa.orm.object_session(user))

    with shop.app.testing() as t:
        session.add(shop.module.User(name="ada"))
        shop.do(session.commit())
        assert t.added == [shop.work("ada")]


def test_add_many_streams_an_async_iterable_and_says_how_far_it_came(make_shop):
    shop = make_shop(ASYNC_SQLITE)
    session = async_scoped_session(shop.session, scopefunc=lambda: "one")

    async def calls():
        for number in range(2500):
            yield shop.work(str(number))
        raise OSError("the file ends early")

    with shop.app.testing() as t:
        with pytest.raises(PartlyAddedError, match="stored 2500 calls"):
            shop.do(shop.app.aio.add_many(calls(), session=session))
        shop.do(session.commit())
        assert t.added == [shop.work(str(number)) for number in range(2500)]


@pytest.mark.parametrize("driver", [SQLITE, PSYCOPG])
def test_alembic_writes_a_migration_for_the_table_and_then_finds_no_change(make_shop, driver):
    shop = make_shop(driver)
    metadata = shop.module.Base.metadata
    shop.module.outbox.drop(shop.observer)
    with shop.observer.begin() as connection:
        context = MigrationContext.configure(connection)
        code = render_python_code(produce_migrations(context, metadata).upgrade_ops)
        assert "create_table('nextcall_sqlalchemy_outbox'" in code
        assert "sqlite_autoincrement=True" in code
        exec(f"if True:\n    {code}", {"op": Operations(context), "sa": sa})
        assert compare_metadata(context, metadata) == []


def test_bad_input_is_refused_and_nothing_is_stored(make_shop):
    shop = make_shop(SQLITE)
    app, call, session = shop.app, shop.work("ada"), shop.session()
    bare = App("bare", address=shop.address)
    bare_call = bare.job(shop.work.fn)("ada")
    for attempt, message in [
        (lambda: bare.add(bare_call, session=session), "use_outbox"),
        (lambda: bare.aio.add_many([bare_call], session=session), "use_outbox"),
        (lambda: app.add(call, session=shop.engine), "got Engine"),
        (lambda: app.aio.add(call, session=sessionmaker()), "got sessionmaker"),
        (lambda: app.add_many([], session="session"), "got str"),
        (lambda: app.add(call, session=AsyncSession()), r"await app.aio.add\("),
        (lambda: app.add_many([call], session=AsyncSession()), "await app.aio.add_many"),
        (lambda: app.add(call, session=Session()), "no engine"),
        (lambda: app.add_many([call], key=1, session=session), "key_by="),
        (lambda: app.add(call, cron="@daily", group="g" * 300, session=session), "shorten"),
        (lambda: app.aio.add(call, cron="@daily", group="g" * 300, session=session), "shorten"),
        (lambda: use_outbox(app, "sqlite://", sa.MetaData()), "an Engine"),
        (lambda: use_outbox(app, shop.engine, shop.module.Base), "Base.metadata"),
    ]:
        with pytest.raises(InvalidError, match=message):
            shop.do(attempt())
    assert not session.in_transaction()


def test_an_app_that_adds_a_job_loads_no_orm(service):
    program = (
        "import sys, nextcall; "
        f"nextcall.App({service.name!r}).add(nextcall.Call('work')); "
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = set(service.python("-c", program).stdout.split())
    assert loaded & {"temporalio", "sqlalchemy", "django"} == {"temporalio"}


@pytest.mark.parametrize("name", ["mysql", "mariadb"])
def test_a_row_can_hold_a_whole_pack_where_plain_text_holds_only_64_kb(name):
    dialect = sa.make_url(f"{name}+pymysql://").get_dialect()()
    assert define_table(sa.MetaData()).c.record.type.compile(dialect) == "TEXT(16777216)"


def test_appended_jobs_go_in_the_order_of_their_commits_whoever_sends_them(shop):
    """The first commit's process dies at once, and the second's after it has stored its job."""
    session, store = shop.session(), shop.app.aio.store
    put_once = store.put_once

    async def store_and_die(record, checkpoint):
        await put_once(record, checkpoint)
        raise UnavailableError("died")

    def commit(*names):
        for name in names:
            shop.add(session, name, key="a", if_exists="append")
        shop.do(session.commit())
        shop.app.list()  # This waits for the sending thread.

    with patch.object(BackgroundSender, "note_commit"):
        commit("0", "1")
    with patch.object(store, "put_once", store_and_die):
        commit("2")
    shop.env["WITHOUT_RELAY"] = "1"
    shop.worker()
    shop.noted(3, "ran")
    commit("3", "4")
    until(lambda: shop.app.aio.session_outbox.relay(0) == 0 and not shop.rows())
    shop.app.wait(shop.work("any"), key="a", timeout="1m")
    assert [name for name, _ in shop.notes("ran")] == list("01234")


def test_a_message_is_part_of_its_transaction_and_reaches_no_later_job(shop):
    session, listen = shop.session(), shop.module.listen

    def send(key, data):
        shop.do(shop.verbs.send(listen(), "say", data, key=key, session=session))

    with pytest.raises(NotFoundError):
        send("a", "too early")
    id = shop.do(shop.verbs.add(listen().on("say"), key="a", session=session))
    savepoint = shop.do(session.begin_nested())
    for _ in range(100):
        send("a", "rolled back")
    with pytest.raises(InvalidError, match="has 100 messages"):
        send("a", "one too many")
    shop.do(savepoint.rollback())
    send("a", "kept")
    shop.do(session.commit())
    shop.worker()
    assert shop.app.wait(id, timeout="1m").result == "kept"

    store = shop.app.aio.store
    id = shop.app.add(listen().on("say"), key="b")
    send("b", "for the first")
    hub().wait(
        store.put(shop.app.aio.plan(listen().on("say"), {"key": "b", "if_exists": "replace"}))
    )
    shop.do(session.commit())
    until(
        lambda: (
            [row.error for row in shop.rows()]
            == [f"the job {id} has ended, and another has its key now"]
        )
    )
