"""Bad input gets an error that names the cause, before anything is stored."""

import dataclasses
import gc
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextcall import App, Call, InvalidError, NextcallError, Retry, current
from nextcall.base import times
from nextcall.calls.call import parse
from nextcall.model import ids

NAIVE = datetime(2027, 1, 1)  # noqa: DTZ001


class Order(pydantic.BaseModel):
    id: int = pydantic.Field(alias="orderId")
    placed: datetime | None = None


class Aliased(pydantic.BaseModel):
    user_id: int = pydantic.Field(serialization_alias="userId")
    tags: set[str] = set()
    note: str | None = None


class Stamped(pydantic.BaseModel):
    day: date = pydantic.Field(default_factory=lambda: date(2027, 1, 1))


@dataclasses.dataclass
class Point:
    x: float


def make():
    app = App("shop")

    @app.agent(every="1h")
    def sync(shop: str, cursor: int = 0) -> Call: ...

    @app.job
    def mail(to: str, order: Order | None = None, extra: Any = None): ...

    return app, sync, mail


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda app, sync, mail: sync("a", "x"), r"sync\(cursor=\).*integer"),
        (lambda app, sync, mail: sync(), "missing.*shop"),
        (lambda app, sync, mail: sync("a", curser=1), "did you mean 'cursor'"),
        (lambda app, sync, mail: sync("a", shop="b"), "multiple values"),
        (lambda app, sync, mail: sync("x" * 300_000), "256 KiB"),
        (lambda app, sync, mail: sync("\ud800"), "JSON"),
        (lambda app, sync, mail: mail("a", Order(orderId=1, placed=NAIVE)), "naive"),
        (lambda app, sync, mail: mail("a", extra=object()), "not JSON"),
        (lambda app, sync, mail: mail("a", extra={1: 2}), "would not arrive"),
        (lambda app, sync, mail: mail("a", extra=date(2027, 1, 1)), "would not arrive"),
        (lambda app, sync, mail: mail("a", extra=float("nan")), "nan"),
        (lambda app, sync, mail: mail("a", extra=nested(70)), "nested"),
        (lambda app, sync, mail: mail("a", extra=pydantic.SecretStr("x")), "secret"),
        (lambda app, sync, mail: app.add(Call("sync", cursor=1)), "missing.*shop"),
        (lambda app, sync, mail: app.add(sync), r"sync\(\.\.\.\), not the function itself"),
        (lambda app, sync, mail: app.add(mail("a"), countdown=5), "use delay="),
        (lambda app, sync, mail: app.add(sync("a"), every="15"), 'no unit; write "15s"'),
        (lambda app, sync, mail: app.add(sync("a"), every=-1), "between 0"),
        (lambda app, sync, mail: app.add(sync("a"), every="1M"), "minutes or months"),
        (lambda app, sync, mail: app.add(sync("a"), at=NAIVE), "naive"),
        (lambda app, sync, mail: app.add(sync("a"), evry="1h"), "did you mean 'every'"),
        (lambda app, sync, mail: app.add(sync("a"), priority=9), "1 to 5"),
        (lambda app, sync, mail: app.add(sync("a"), cron="* * * * *"), "an agent takes no cron"),
        (lambda app, sync, mail: app.add(sync("a"), group="g" * 300), "shorten"),
        (lambda app, sync, mail: app.add(sync("a"), key_by="shopp"), "did you mean 'shop'"),
        (lambda app, sync, mail: app.add(mail("a"), every="1h"), "a queued job takes no every"),
        (lambda app, sync, mail: app.add(mail("a"), paused=True), "takes no paused"),
        (lambda app, sync, mail: app.add(mail("a"), queue="mial"), "not declared"),
        (lambda app, sync, mail: app.add(mail("a"), cron="@daily", tz="Mars"), "time zone"),
        (lambda app, sync, mail: app.after_response(sync("a")), "takes a job"),
        (lambda app, sync, mail: App("other").add(mail("a")), "not declared in the app"),
        (lambda app, sync, mail: app.list(kind="task"), "one of"),
        (lambda app, sync, mail: app.list(grup="a"), "did you mean 'group'"),
        (lambda app, sync, mail: app.job(name="sync")(lambda: None), "declared twice"),
        (lambda app, sync, mail: app.job(aliases=["mail"])(lambda: None), "declared twice"),
        (lambda app, sync, mail: app.agent(lambda: None), r"@app.agent\(every="),
        (lambda app, sync, mail: app.agent("1h"), r"@app.agent\(every="),
        (lambda app, sync, mail: app.add(Call("other"), queue="я" * 120), "bytes"),
        (lambda app, sync, mail: app.job(retries=3)(lambda: None), "no option 'retries'"),
        (lambda app, sync, mail: app.cron("@daily")(lambda shop: None), "needs arguments"),
        (lambda app, sync, mail: app.queue("q", rate="fast"), "no rate"),
        (lambda app, sync, mail: App("x", include=["no_such"]).declared(), "cannot import no_such"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_stored(mistake, said):
    app, sync, mail = make()
    with app.testing() as t, pytest.raises(InvalidError, match=said):
        mistake(app, sync, mail)
    assert t.added == []


def test_an_error_does_not_repeat_the_value_which_may_be_secret():
    with pytest.raises(InvalidError) as raised:
        make()[1]("a", "hunter2")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Order, Order(orderId=1, placed=datetime(2027, 1, 1, tzinfo=UTC))),
        (list[Point], [Point(1.5)]),
        (dict[int, Decimal], {1: Decimal("1.10")}),
        (set[str], {"b", "a"}),
        (tuple[date, timedelta], (date(2027, 1, 1), timedelta(days=1))),
        (bytes, b"\xff\x00"),
        (Sequence[int], [1, 2]),
        (int, 2**70),
        (Aliased, Aliased(user_id=1, tags={"b", "a"})),
        (Any, {"z": 1, "a": [None, 1.5]}),
    ],
)
def test_arguments_arrive_as_they_were_sent(annotation, value):
    app, arrived = App("shop"), []

    @app.job
    def take(argument: annotation):
        arrived.append(argument)

    with app.testing() as t:
        app.add(take(value))
        t.advance()
    assert arrived == [value]


def test_what_is_stored_of_a_model_is_the_same_in_every_process_and_on_every_day():
    @App("shop").job
    def take(model: Aliased | Stamped | datetime): ...

    stored = take(Aliased(user_id=1, tags=set("fedcba"))).kwargs["model"]
    assert stored == {"user_id": 1, "tags": list("abcdef")}
    assert take(Stamped()).kwargs["model"] == {"day": "2027-01-01"}
    repeated = datetime(2027, 10, 31, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1)
    assert take(repeated).kwargs["model"] == "2027-10-31T02:30:00+01:00[Europe/Berlin]"


def test_every_kind_of_parameter_works_and_defaults_are_not_stored():
    app = App("shop")

    @app.job
    def take(first: int, /, second: int = 2, *rest: int, third: int = 3, **more: date):
        return [first, second, rest, third, {key: day.year for key, day in more.items()}]

    assert make()[1]("a").kwargs == {"shop": "a"}
    with app.testing() as t:
        app.add_many([take(1), take(1, 5, 6, "7", third=8, day=date(2027, 1, 1))])
        t.advance()
    assert [run.result for run in t.runs] == [[1, 2, [], 3, {}], [1, 5, [6, 7], 8, {"day": 2027}]]


def test_a_call_that_is_never_used_warns():
    with pytest.warns(RuntimeWarning, match=r"mail\(\.\.\.\) was never used"):
        make()[2]("a")
        gc.collect()


def test_current_outside_a_run_says_so():
    with pytest.raises(NextcallError, match="inside a run"):
        current()


def test_durations_and_retry_after():
    spellings = ["1h30m", "90m", "1.5h", "1h 30m", 5400, timedelta(minutes=90)]
    assert {times.seconds(one) for one in spellings} == {5400}
    assert [Retry(after=one).after for one in ("120", "2m", 120)] == [120] * 3
    assert Retry(after="Wed, 21 Oct 2015 07:28:00 GMT").after == 1
    assert [Retry(after=one).after for one in (-0.2, timedelta(seconds=-5))] == [1, 1]
    unreadable = (None, "", "-1", "soon", b"5", float("nan"), f"Wed, 21 Oct {10**20} 07:28:00 GMT")
    assert {Retry(after=one).after for one in unreadable} == {None}


def test_a_retry_after_header_is_honoured_for_a_day_at_most():
    headers = ("86401", "99999999999999", "Fri, 01 Jan 2100 00:00:00 GMT")
    assert {Retry(after=one).after for one in headers} == {86400}
    assert {Retry(after=one).after for one in ("3d", 259200, timedelta(days=3))} == {259200}


def test_a_duration_is_rounded_before_it_is_divided_into_units():
    assert times.format_duration(119.9999) == "2m"


def test_a_capital_m_is_minutes_only_where_it_cannot_be_months():
    assert [times.seconds(one) for one in ("1H30M", "5M30S")] == [5400, 330]
    for text in ("1M", "1M15d", "1M 2H"):
        with pytest.raises(InvalidError, match="minutes or months"):
            times.seconds(text)


@pytest.mark.parametrize("rate", ["10/min", "10/0s", "0/s", "fast", True, -1, float("inf")])
def test_a_bad_rate_is_quoted_as_it_was_written(rate):
    with pytest.raises(InvalidError, match=f"rate={rate!r} is no rate"):
        times.per_second(rate)


@given(st.integers(0, 10**9))
def test_a_spelt_duration_reads_back(total):
    assert times.seconds(times.format_duration(total)) == total


PARTS = st.text(min_size=1, max_size=5)


@given(PARTS, st.none() | PARTS, PARTS, PARTS)
def test_an_id_reads_back_and_is_safe_in_a_query(app, group, name, key):
    text = str(ids.Id(app, "agent", group, name, ids.user_key(key)))
    assert ids.parse(text)[:4] == (app, "agent", group, name)
    assert text.isprintable() and not set(text) & set("'\"\\ `")
    assert not ids.user_key(key).startswith((ids.PLAIN, ids.DELAYED))


@given(st.text(max_size=40) | st.text("f(1,'x=)*[]-.", max_size=12))
def test_a_typed_call_is_read_or_refused(text):
    try:
        call = parse(text)
    except InvalidError:
        return
    assert parse(repr(call)) == call


def test_a_typed_call_is_never_evaluated():
    with pytest.raises(InvalidError, match="literal"):
        parse("job(__import__('os').getpid())")
    assert parse("my-job(1, on=true)") == Call("my-job", 1, on=True)
