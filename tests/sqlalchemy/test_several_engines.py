"""A session that uses several engines still adds its job if, and only if, it commits."""

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from nextcall import App
from nextcall.sqlalchemy import use_outbox


class Base(DeclarativeBase):
    pass


class Invoice(Base):
    __tablename__ = "invoices"
    id: Mapped[int] = mapped_column(primary_key=True)


def work() -> None:
    pass


class Shop:
    """Has its outbox in the `main` database. The `other` one has the same tables."""

    def __init__(self, folder):
        self.app = App("shop")
        self.work = self.app.job(work)
        self.main, self.other = (sa.create_engine(f"sqlite:///{folder}/{one}") for one in "ab")
        self.outbox = use_outbox(self.app, self.main, Base.metadata)
        for engine in (self.main, self.other):
            Base.metadata.create_all(engine)

    def rows(self, engine):
        with engine.connect() as connection:
            return connection.execute(self.outbox.select()).all()


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path)
    with shop.app.testing() as shop.jobs:
        yield shop
    shop.main.dispose()
    shop.other.dispose()


def fail_commits_of(engine, monkeypatch):
    def commit(connection):
        connection.rollback()
        raise OSError("the disk is full")

    monkeypatch.setattr(engine.dialect, "do_commit", commit)


# SQLAlchemy commits a session's connections in an order that differs from one session to the next.
SESSIONS = 30


@pytest.mark.parametrize("other_joins", ["before the add", "in a savepoint", "in the commit"])
def test_no_job_outlives_a_commit_that_failed_on_another_engine(shop, other_joins, monkeypatch):
    fail_commits_of(shop.other, monkeypatch)
    for _ in range(SESSIONS):
        with Session(shop.main, binds={Invoice: shop.other}) as session:
            if other_joins == "before the add":
                session.scalars(sa.select(Invoice)).all()
            shop.app.add(shop.work(), session=session)
            session.add(Invoice())
            if other_joins == "in a savepoint":
                with session.begin_nested():
                    session.add(Invoice())
            with pytest.raises(OSError, match="the disk is full"):
                session.commit()
    assert (shop.rows(shop.main), shop.jobs.added) == ([], [])


def test_a_commit_on_several_engines_keeps_the_rows_of_each_and_sends_the_job(shop):
    with Session(shop.main, binds={Invoice: shop.other}) as session:
        for ending in (session.commit, session.rollback, session.close, session.commit):
            shop.app.add(shop.work(), session=session)
            session.add(Invoice())
            session.flush()
            ending()
        assert len(session.scalars(sa.select(Invoice)).all()) == 2
    assert shop.jobs.added == [shop.work()] * 2


def engines_written_to(shop, session):
    written = []
    sa.event.listen(session, "after_begin", lambda _, __, used: written.append(used.engine))
    with session, session.begin():
        shop.app.add(shop.work(), session=session)
    assert shop.jobs.added == [shop.work()]
    return written


@pytest.mark.parametrize(
    "is_write",
    [
        lambda session, clause: session._flushing or isinstance(clause, sa.Update | sa.Delete),
        lambda session, clause: session._flushing,
        lambda session, clause: isinstance(clause, sa.Update | sa.Delete),
        lambda session, clause: not isinstance(clause, sa.Select),
    ],
)
def test_a_session_that_reads_from_a_replica_writes_its_job_to_the_primary(shop, is_write):
    class RoutingSession(Session):
        def get_bind(self, mapper=None, clause=None):
            return shop.main if is_write(self, clause) else shop.other

    assert engines_written_to(shop, RoutingSession()) == [shop.main]


def test_of_a_sessions_engines_the_one_that_workers_relay_gets_the_job(shop):
    session = Session(shop.other, binds={Invoice: shop.main})
    assert engines_written_to(shop, session) == [shop.main]
