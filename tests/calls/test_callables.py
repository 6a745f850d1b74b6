"""Any callable with a name can be declared, under any ordinary decorator."""

import asyncio
import functools
import inspect
import sqlite3
from collections.abc import Generator
from datetime import date
from typing import TYPE_CHECKING, ParamSpec

import pydantic
import pytest

from nextcall import App, Call, InvalidError

if TYPE_CHECKING:
    from collections.abc import Mapping

    import nextcall

DAY = date(2027, 1, 1)


def results(app, *calls):
    with app.testing() as t:
        app.add_many(calls)
        t.advance()
    return [run.result for run in t.runs]


def logged(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        print(fn.__name__, args, kwargs)
        return fn(*args, **kwargs)

    return wrapper


def retried(fn):
    def run(function, /, *args, **kwargs):
        return function(*args, **kwargs)

    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return run(fn, *args, **kwargs)

    return wrapper


def blocking(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return asyncio.run(fn(*args, **kwargs))

    return wrapper


def first_by_position(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn("db", *args, **kwargs)

    return wrapper


def first_by_rebinding(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        args = ("db", *args)
        return fn(*args, **kwargs)

    return wrapper


def first_with_own_parameters(fn):
    @functools.wraps(fn)
    def wrapper(day, step=0):
        return fn("db", day, step)

    return wrapper


def first_without_source(fn):
    return functools.wraps(fn)(lambda *args, **kwargs: fn("db", *args, **kwargs))


class FirstByClass:
    def __init__(self, fn):
        functools.update_wrapper(self, fn)
        self.fn = fn

    def __call__(self, *args, **kwargs):
        return self.fn("db", *args, **kwargs)


class Proxy:
    """Stands in for the function, and even claims its class, as a decorator of `wrapt` does."""

    def __init__(self, fn, wrapper):
        self.__wrapped__, self._self_wrapper = fn, wrapper

    __class__ = property(lambda self: self.__wrapped__.__class__)

    def __getattr__(self, name):
        return getattr(self.__wrapped__, name)

    def __call__(self, *args, **kwargs):
        return self._self_wrapper(self.__wrapped__, None, args, kwargs)


def first_by_proxy(fn):
    def wrapper(wrapped, instance, args, kwargs):
        return wrapped("db", *args, **kwargs)

    return Proxy(fn, wrapper)


def first_among_others(fn):
    return logged(first_by_position(retried(fn)))


def by_keyword(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, db="db", **kwargs)

    return wrapper


def by_default(fn, keyword="db"):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        kwargs.setdefault(keyword, "db")
        return fn(*args, **kwargs)

    return wrapper


def by_own_keyword(fn):
    @functools.wraps(fn)
    def wrapper(*args, db=None, **kwargs):
        return fn(*args, db=db or "db", **kwargs)

    return wrapper


def by_merging(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **{**kwargs, "db": "db"})

    return wrapper


def last_by_position(fn):
    @functools.wraps(fn)
    def wrapper(*args):
        return fn(*args, "a session")

    return wrapper


SUPPLY_FIRST = [
    first_by_position,
    first_by_rebinding,
    first_with_own_parameters,
    first_without_source,
    FirstByClass,
    first_by_proxy,
    first_among_others,
]
SUPPLY_BY_KEYWORD = [by_keyword, by_default, by_own_keyword, by_merging]
supplied_annotations = pytest.mark.parametrize(
    "annotation", [inspect.Parameter.empty, str, sqlite3.Connection, "Mapping[str, int]"]
)


@supplied_annotations
@pytest.mark.parametrize("decorator", SUPPLY_FIRST)
def test_a_decorator_may_supply_the_first_argument(decorator, annotation):
    app = App("shop")

    @app.job
    @decorator
    def report(db: annotation, day: date, step: int = 0):
        return [db, day.year, step]

    report.signature.prepare()
    sent = report(DAY), report(day=DAY), report(DAY, step=1), Call("report", "2027-01-01")
    assert results(app, *sent) == [["db", 2027, step] for step in (0, 0, 1, 0)]


@supplied_annotations
@pytest.mark.parametrize("decorator", SUPPLY_BY_KEYWORD)
def test_a_decorator_may_supply_an_argument_by_keyword(decorator, annotation):
    app = App("shop")

    @app.job
    @decorator
    def report(day: date, db: annotation):
        return [db, day.year]

    report.signature.prepare()
    assert results(app, report(DAY), report(day=DAY)) == [["db", 2027]] * 2


def test_a_decorator_may_supply_the_last_argument():
    app = App("shop")

    @last_by_position
    def report(day: date, db: str):
        return [db, day.year]

    with pytest.raises(InvalidError, match="supplied="):
        app.job(name="unsaid")(report)(DAY)
    assert results(app, app.job(supplied="db")(report)(DAY)) == [["a session", 2027]]


def appending(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        args = (*args, "a session")
        return fn(*args, **kwargs)

    return wrapper


@supplied_annotations
@pytest.mark.parametrize("tenants", [inspect.Parameter.empty, str])
@pytest.mark.parametrize("supplied", [None, "db"])
def test_one_call_written_two_ways_is_never_two_agents(annotation, tenants, supplied):
    app = App("shop")

    @app.agent(every="1h", supplied=supplied)
    @appending
    def sync(tenant: tenants, db: annotation): ...

    with app.testing():
        id = app.add(sync("acme"))
        try:
            outcome = app.add(sync(tenant="acme"))
        except InvalidError as error:
            outcome = str(error)
    assert outcome == id or (supplied is None and "supplied=" in outcome)


@pytest.mark.parametrize("annotation", [inspect.Parameter.empty, sqlite3.Connection])
def test_an_optional_argument_may_follow_a_supplied_one_by_position(annotation):
    app = App("shop")

    @app.job
    @first_by_position
    def report(db: annotation, day: date, step: int = 0):
        return [db, day.year, step]

    stored_by_name = Call("report", day="2027-01-01", step=1)
    assert results(app, report(DAY, 1), stored_by_name) == [["db", 2027, 1]] * 2


def test_a_key_is_refused_if_its_argument_would_be_taken_for_supplied():
    def notify(user, text: str, channel: str = "mail"):
        return user

    app = App("shop")
    guessed = app.job(name="guessed", key_by=["user"])(logged(notify))
    with app.testing(), pytest.raises(InvalidError, match=r"key_by names 'user'.*supplied=\[\]"):
        app.add(guessed("ada", "hi"))
    told = app.job(name="told", key_by=["user"], supplied=[])(logged(notify))
    assert results(app, told("ada", "hi"), told("bob", "hi")) == ["ada", "bob"]


def test_supplied_may_name_a_parameter_that_its_wrapper_hides():
    def report(session, tenant):
        return [session, tenant]

    @functools.wraps(report)
    def with_session(tenant):
        return report("session", tenant)

    app = App("shop")
    job = app.job(supplied=["session"])(with_session)
    assert results(app, job("acme")) == [["session", "acme"]]


def test_supplied_must_name_a_parameter():
    with pytest.raises(InvalidError, match="supplied names 'bd'"):
        App("shop").job(supplied="bd")(first_by_position(year_in))


@supplied_annotations
@pytest.mark.parametrize("decorator", SUPPLY_FIRST)
def test_an_agent_is_identified_by_what_its_caller_passes(decorator, annotation):
    plain, app = App("shop"), App("shop")

    @plain.agent(every="1h", name="watch")
    def undecorated(day: date, step: int = 0): ...

    @app.agent(every="1h")
    @decorator
    def watch(db: annotation, day: date, step: int = 0): ...

    with plain.testing(), app.testing():
        id = plain.add(undecorated(DAY))
        assert app.add(watch(DAY)) == app.add(watch(day=DAY)) == id
        assert app.get(watch(DAY, step=5)).id == id
        assert app.add(watch(date(2027, 1, 2))) != id


@pytest.mark.parametrize("decorator", [first_by_position, first_without_source, by_default])
def test_a_cron_job_needs_no_argument_that_its_decorator_supplies(decorator):
    app = App("shop")

    @app.cron("@hourly")
    @decorator
    def tidy(db: sqlite3.Connection):
        return db

    with app.testing() as t:
        app.sync()
        t.advance("1h")
    assert {run.result for run in t.runs} == {"db"}


@pytest.mark.parametrize("decorator", [logged, retried, functools.lru_cache, staticmethod])
def test_a_decorator_that_supplies_nothing_leaves_every_check_in_place(decorator):
    app = App("shop")

    @app.job(supplied=[])
    @decorator
    def year(day: date):
        return day.year

    with pytest.raises(InvalidError, match="missing a required argument: 'day'"):
        year()
    assert year(day=DAY).kwargs == {"day": "2027-01-01"}
    assert results(app, year(DAY)) == [2027]


def test_a_decorator_gets_the_arguments_that_it_looks_for():
    app = App("shop")

    def locked(fn):
        @functools.wraps(fn)
        def wrapper(*args, **kwargs):
            return [args[0], kwargs.pop("wait", False), fn(*args, **kwargs)]

        return wrapper

    @app.job
    @locked
    def double(n: int):
        return 2 * n

    assert results(app, double(1, wait=True)) == [[1, True, 2]]


def test_a_decorator_may_drive_a_coroutine_or_hand_it_on():
    app = App("shop")

    async def double(n: int):
        await asyncio.sleep(0)
        return 2 * n

    def drive(wrapped, instance, args, kwargs):
        return asyncio.run(wrapped(*args, **kwargs))

    callables = {
        "driven": blocking(double),
        "handed": logged(double),
        "wrapt": Proxy(double, drive),
    }
    declared = [app.job(name=name)(fn) for name, fn in callables.items()]
    assert not any(one.is_async for one in declared)
    assert results(app, *(one(2) for one in declared)) == [4] * 3


class Calendar:
    def __call__(self, day: "date"):
        return day.year

    @logged
    def year(self, day: "date"):
        return day.year

    @classmethod
    async def async_year(cls, day: "date"):
        return day.year


class AsyncCalendar:
    async def __call__(self, day: "date"):
        return day.year


def year_in(db: sqlite3.Connection, day: "date"):
    return day.year


@pytest.mark.parametrize(
    ("fn", "is_async"),
    [
        (Calendar(), False),
        (AsyncCalendar(), True),
        (Calendar().year, False),
        (Calendar.async_year, True),
        (functools.partial(AsyncCalendar()), True),
        (functools.partial(year_in, None), False),
        (functools.update_wrapper(functools.partial(year_in, None), year_in), False),
        (functools.partial(year_in, db=None), False),
    ],
)
def test_any_callable_can_be_declared_with_a_name(fn, is_async):
    app = App("shop")
    year = app.job(name="year")(fn)
    assert year.is_async is is_async
    assert results(app, year(day=DAY)) == [2027]


def test_a_builtin_that_does_not_say_what_it_takes_can_be_declared():
    app = App("shop")
    assert results(app, app.job(max)(1, 2)) == [2]


def test_a_wrapper_that_is_annotated_with_a_param_spec_takes_any_json():
    app, parameters = App("shop"), ParamSpec("parameters")

    @app.job
    def wrapper(*args: parameters.args, **kwargs: parameters.kwargs):
        return [args, kwargs]

    assert results(app, wrapper(1, b=2)) == [[[1], {"b": 2}]]


def test_a_callable_without_a_name_is_asked_for_one():
    with pytest.raises(InvalidError, match="Calendar has no name of its own; give it name="):
        App("shop").job(Calendar())


@pytest.mark.parametrize(
    ("returns", "never_ends"),
    [
        ("Mapping[str, int]", False),
        ("Call", True),
        ("nextcall.Call", True),
        ("nextcall.Call | None", False),
        (Call | None, False),
    ],
)
def test_a_return_annotation_may_be_imported_by_the_type_checker_alone(returns, never_ends):
    @App("shop").agent(every="1h")
    def watch(day: "date") -> returns: ...

    assert watch(DAY).kwargs == {"day": "2027-01-01"}
    assert watch.signature.never_ends is never_ends


class Unfinished(pydantic.BaseModel):
    call: "nextcall.Call"
    totals: "Mapping[str, int]"


@pytest.mark.parametrize("annotation", ["Mapping[str, int]", "date.no_such", Unfinished])
def test_an_annotation_that_is_not_defined_yet_is_an_error_only_when_it_is_needed(annotation):
    @App("shop").job
    def broken(value: annotation): ...

    with pytest.raises(InvalidError, match=r"broken\(value=\)"):
        broken.signature.prepare()


@pytest.mark.parametrize(
    "annotation",
    ["not an annotation at all", "1 / 0", sqlite3.Connection, Generator[int, None, None], [int]],
)
def test_an_annotation_that_cannot_work_is_refused_at_its_declaration(annotation):
    def broken(later: "Mapping[str, int]", value: annotation): ...

    with pytest.raises(InvalidError, match=r"broken\(value=\)"):
        App("shop").job(broken)


def test_an_annotation_may_name_what_is_defined_below_the_function(monkeypatch):
    app = App("shop")

    @app.job
    def year(day: "Later"):  # noqa: F821
        return day.year

    monkeypatch.setitem(globals(), "Later", date)
    assert results(app, year(DAY)) == [2027]
