"""Over generated signatures and values, no argument arrives changed.

Values are compared by `describe`, which shares no code with the comparison that nextcall makes.
"""

import dataclasses
import enum
import inspect
import json
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from inspect import Parameter
from typing import Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
from hypothesis import given, settings
from hypothesis import strategies as st
from typing_extensions import TypedDict

from nextcall import App, Call, InvalidError
from nextcall.calls.call import CallData


class Color(enum.Enum):
    RED = "red"
    TWO = 2


class Status(enum.StrEnum):
    OPEN = "open"


class Markup(str):
    pass


class Shape(NamedTuple):
    """An annotation, and values of that type."""

    annotation: Any
    values: st.SearchStrategy


Pair = namedtuple("Pair", "left right")
NAMED_ZONES = [ZoneInfo(name) for name in ("Europe/Berlin", "Europe/London", "Australia/Lord_Howe")]
ZONES = st.sampled_from([*NAMED_ZONES, UTC, timezone(timedelta(hours=-3))])
ANY_DAY = st.datetimes(datetime(1990, 1, 1), datetime(2090, 1, 1), timezones=ZONES)  # noqa: DTZ001
CLOCK_CHANGES = st.builds(
    lambda day, fold: datetime(2027, *day, 2, 30, tzinfo=NAMED_ZONES[0], fold=fold),
    st.sampled_from([(3, 28), (10, 31)]),
    st.integers(0, 1),
)
LOOKALIKES = ["7", "red", "2027-01-01", "2027-03-27T09:00:00+01:00[Europe/Berlin]"]
KEYS = [
    Shape(int, st.integers()),
    Shape(str, st.text(max_size=4) | st.sampled_from(LOOKALIKES)),
    Shape(date, st.dates()),
    Shape(datetime, ANY_DAY | CLOCK_CHANGES),
    Shape(UUID, st.uuids()),
    Shape(Color, st.sampled_from(Color)),
    Shape(Literal[Color.RED, Color.TWO], st.sampled_from(Color)),
]
SCALARS = [
    *KEYS,
    Shape(bool, st.booleans()),
    Shape(float, st.floats(allow_nan=False, allow_infinity=False)),
    Shape(Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
    Shape(timedelta, st.timedeltas(timedelta(days=-999), timedelta(days=999))),
    Shape(Status, st.sampled_from(Status)),
]


def containers(shape, key):
    item, items = shape.annotation, st.lists(shape.values, max_size=3)
    model = pydantic.create_model("Model", value=(item, ...))
    record = dataclasses.make_dataclass("Record", [("value", item)])
    return [
        Shape(list[item], items),
        Shape(deque[item], items.map(deque)),
        Shape(tuple[item, key.annotation], st.tuples(shape.values, key.values)),
        Shape(set[key.annotation], st.sets(key.values, max_size=2)),
        Shape(dict[key.annotation, item], st.dictionaries(key.values, shape.values, max_size=2)),
        Shape(item | None, shape.values | st.none()),
        Shape(TypedDict("Row", {"value": item}), st.fixed_dictionaries({"value": shape.values})),
        Shape(record, shape.values.map(record)),
        Shape(model, shape.values.map(lambda value: model.model_construct(value=value))),
    ]


def spoilt(shape, other):
    """Annotations with values that they may not be able to bring back."""
    item, items = shape.annotation, st.lists(shape.values, max_size=2)
    one_key = st.fixed_dictionaries({"value": shape.values})
    two_keys = st.fixed_dictionaries({"value": shape.values, "more": other.values})
    model = pydantic.create_model("Model", value=(item, ...))
    child = pydantic.create_model("Child", __base__=model, more=(Any, ...))
    record = dataclasses.make_dataclass("Record", [("value", item)])
    longer = dataclasses.make_dataclass("Longer", ["more"], bases=(record,))
    return [
        Shape(Any, shape.values),
        Shape(item | other.annotation, shape.values | other.values),
        Shape(str, st.just(Status.OPEN) | st.text(max_size=2).map(Markup)),
        Shape(float, st.integers(2**53, 2**60).map(lambda n: n | 1)),
        Shape(time, st.times(timezones=ZONES)),
        Shape(set[int], st.lists(st.integers(0, 2), min_size=1).map(lambda some: some * 2)),
        Shape(deque[item], items.map(lambda some: deque(some, maxlen=5))),
        Shape(tuple[item, item], st.builds(Pair, shape.values, shape.values)),
        Shape(dict[str, item], one_key.map(OrderedDict) | one_key.map(Counter)),
        Shape(dict[str, item], one_key.map(lambda some: defaultdict(list, some))),
        Shape(TypedDict("Row", {"value": item}), two_keys),
        Shape(model, two_keys | two_keys.map(lambda keys: child.model_construct(**keys))),
        Shape(record, two_keys.map(lambda keys: longer(**keys))),
    ]


@st.composite
def shapes(draw, may_be_spoilt):
    shape = draw(st.sampled_from(SCALARS))
    for _ in range(draw(st.integers(0, 3))):
        key = draw(st.sampled_from(KEYS))
        is_spoilt = may_be_spoilt and draw(st.booleans())
        shape = draw(st.sampled_from(spoilt(shape, key) if is_spoilt else containers(shape, key)))
    if draw(st.integers(0, 9)) == 9:
        return Shape(Iterable[shape.annotation], st.lists(shape.values, max_size=3))
    return shape


def describe(value):
    """All that a function could tell about a value, except whether a list was a tuple."""
    kind = list if type(value) is tuple else type(value)
    if isinstance(value, datetime | time):
        return kind, value.isoformat(), getattr(value.tzinfo, "key", None)
    if isinstance(value, dict):
        return kind, [(describe(key), describe(part)) for key, part in value.items()]
    if isinstance(value, set):
        return kind, sorted(repr(describe(item)) for item in value)
    if isinstance(value, list | tuple | deque):
        return kind, [describe(item) for item in value], getattr(value, "maxlen", None)
    if isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value):
        return kind, describe(vars(value))
    return kind, repr(value)


@st.composite
def calls(draw, may_be_spoilt):
    """A function's parameters, and arguments for them."""
    kinds = [Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY]
    chosen = draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=2))
    chosen += draw(st.sets(st.sampled_from([Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD])))
    parameters, args, kwargs = [], [], {}
    for index, kind in enumerate(sorted(chosen)):
        shape = draw(shapes(may_be_spoilt))
        parameters.append(Parameter(f"p{index}", kind, annotation=shape.annotation))
        if kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD):
            kwargs[f"p{index}"] = draw(shape.values)
        else:
            args.append(draw(shape.values))
    return inspect.Signature(parameters), args, kwargs


def send(signature, args, kwargs, *, by_name):
    """The arguments that a worker would pass, by parameter."""
    app = App("shop")

    def function(*args, **kwargs): ...

    function.__signature__ = signature
    declared = app.job(name="take")(function)
    call = Call("take", *args, **kwargs) if by_name else declared(*args, **kwargs)
    data = app.registry.check(call)[0].take()
    stored = json.loads(json.dumps([data.args, data.kwargs]))
    args, kwargs = declared.signature.load(CallData("take", *stored))
    return signature.bind(*args, **kwargs).arguments


@settings(max_examples=300)
@given(calls(may_be_spoilt=True), st.booleans())
def test_an_argument_arrives_as_it_was_sent_or_is_refused(call, by_name):
    signature, args, kwargs = call
    try:
        arrived = send(signature, args, kwargs, by_name=by_name)
    except InvalidError:
        return
    assert describe(arrived) == describe(signature.bind(*args, **kwargs).arguments)


@settings(max_examples=300)
@given(calls(may_be_spoilt=False))
def test_an_argument_of_the_annotated_type_is_not_refused(call):
    signature, args, kwargs = call
    arrived = send(signature, args, kwargs, by_name=False)
    assert describe(arrived) == describe(signature.bind(*args, **kwargs).arguments)
