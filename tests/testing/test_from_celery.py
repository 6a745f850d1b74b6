"""What code that comes from Celery needs, and the corners of an agent's wait."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from functools import wraps
from unittest import mock

import pytest

from nextcall import App, Call, InvalidError, NextcallError, Retry, current


def test_defaults_apply_unless_a_function_has_its_own_and_keep_an_agent_going():
    app = App("shop", defaults={"attempts": 1, "timeout": "1h", "retry_on": OSError})

    def fail():
        raise KeyError

    plain = app.job(name="plain")(fail)
    own = app.job(name="own", attempts=2, retry_on=KeyError)(fail)
    agent = app.agent(name="agent", every="1h")(fail)
    with app.testing(raise_errors=False) as t:
        ids = [app.add(one()) for one in (plain, own, agent)]
        t.advance("1m")
        assert [(app.get(id).state, app.get(id).runs) for id in ids] == [
            ("dead", 1),
            ("dead", 2),
            ("retrying", 0),
        ]
    assert agent.options == {"every": "1h", "timeout": "1h"}
    with pytest.raises(InvalidError, match="use attempts="):
        App("shop", defaults={"max_retries": 1})
    with pytest.raises(InvalidError, match="must be an exception class"):
        app.job(fatal_on="KeyError")(fail)


def test_fn_gives_a_function_a_current_run_and_can_be_patched():
    app = App("shop")

    def plain_decorator(function):
        return wraps(function)(lambda *args: function(*args))

    @app.job
    def index(page: int):
        current().progress(1, 2, note="half")
        return current().call.kwargs, current().attempt, current().services

    @app.job(supplied=[])
    @plain_decorator
    async def fetch():
        return current().name

    assert index.fn(7) == ({"page": 7}, 1, None)
    assert asyncio.run(fetch.fn()) == "fetch"
    with pytest.raises(NextcallError, match="only inside a run"):
        current()
    with app.testing(services="fake"):
        assert index.fn(7)[2] == "fake"
        with mock.patch.object(index, "fn", return_value="patched"):
            assert app.run(index(7)) == "patched"
    with pytest.raises(AttributeError, match=r"write app.add\(index\(...\)\)"):
        index.delay(7)


def test_an_on_add_hook_hears_nothing_of_a_batch_whose_key_is_in_use():
    app, heard = App("shop"), []
    app.on_add(lambda call: heard.append(call.kwargs["page"]))

    @app.job
    def index(page: int): ...

    with app.testing():
        for first in (1, 11):
            app.batch(map(index, [first]), then=index(first + 1), key="book")
    assert sorted(heard) == [1, 2]


def test_an_on_add_hook_with_a_second_parameter_gets_each_entrys_group():
    app, heard = App("shop"), []

    @app.on_add
    def hear(call, group=None):
        heard.append((call.kwargs["page"], group))

    @app.job
    def index(page: int): ...

    @app.agent(every="1d")
    def watch(page: int): ...

    with app.testing():
        app.add(index(1))
        app.add(index(2), group="acme/east")
        app.add_many(map(index, (3, 4)), group="bolt & co")
        app.batch([index(5), index(6)], then=index(7), group="cargo")
        app.add(watch(8), group="dune")
        groups = {entry.call.kwargs.get("page"): entry.group for entry in app.list(kind="job")}
    expected = [None, "acme/east", "bolt & co", "bolt & co", "cargo", "cargo", "cargo", "dune"]
    assert sorted(heard) == list(enumerate(expected, 1))
    assert [groups[page] for page in range(1, 7)] == expected[:6]


def test_an_on_add_hook_whose_parameters_all_have_defaults_gets_nothing():
    app, heard = App("shop"), []
    app.on_add(lambda first="own", second="defaults": heard.append((first, second)))
    with app.testing():
        app.add(app.job(name="nothing")(lambda: None)())
    assert heard == [("own", "defaults")]


def test_an_on_add_hook_that_needs_other_arguments_is_refused_at_its_declaration():
    with pytest.raises(InvalidError, match="the call and its group"):
        App("shop").on_add(lambda call, *, tenant: None)


def test_an_on_add_hook_that_takes_the_call_gives_each_job_of_a_pack_its_own_headers():
    app = App("shop")

    @dataclass
    class Hook:
        def __call__(self, call):
            return {"page": str(call.kwargs["page"])}

    app.on_add(Hook())

    @app.job
    def index(page: int):
        return current().headers["page"]

    stopped = []
    app.on_stop(stopped.append)
    with app.testing() as t:
        app.add_many(map(index, range(3)))
        t.advance()
    assert [run.result for run in t.runs] == ["0", "1", "2"]
    assert [entry.headers for entry in stopped] == [{"page": page} for page in "012"]
    assert "headers" not in stopped[0].as_json()


def test_a_retry_may_count_as_a_failure_and_still_name_its_wait():
    app = App("shop")

    def refused(after):
        raise Retry(after, as_failure=True) from OSError("429")

    job = app.job(name="job", attempts=3, backoff="1s", retry_on=KeyError)(refused)
    agent = app.agent(name="agent", every="1d")(refused)
    with app.testing(raise_errors=False) as t:
        ids = [app.add(job("600")), app.add(job(None)), app.add(agent("600"))]
        t.advance("19m")
        assert len(app.runs(ids[2])) == 2
        assert [(one.call, one.runs) for one in app.list(state="dead")] == [(job(None), 3)]
        t.advance("2m")
        assert [one.last_error for one in app.list(state="dead")] == ["OSError: 429"] * 2
        assert app.get(ids[2]).trouble == "failing"


def test_a_retry_that_counts_as_a_failure_does_not_give_its_wait_as_the_error():
    app = App("shop")

    @app.job(attempts=1)
    def refused():
        raise Retry(after=1, as_failure=True)

    with app.testing(raise_errors=False) as t:
        app.add(refused())
        t.advance()
        (dead,) = app.list(state="dead")
    assert dead.last_error == "Retry: it asked for another attempt, and gave no cause"


@pytest.fixture
def shop():
    app, heard = App("shop"), []

    @app.agent(every="1h", catch_up=True)
    def step(left: int) -> Call:
        message = current().message
        heard.append(message and message.data)
        if left == -9:
            raise OSError
        return step(left - 1).on("go") if left == 0 else step(left - 1)

    with app.testing(raise_errors=False) as t:
        yield app, t, step, heard


def test_an_early_message_does_not_make_an_agent_catch_up_twice(shop):
    app, t, step, heard = shop
    app.send(app.add(step(3), key="a"), "go", "early")
    t.advance("3h30m")
    assert heard == [None, None, None, None, "early"]


def test_an_agent_that_fails_on_a_message_still_has_it_once_its_call_is_mended(shop):
    app, t, step, heard = shop
    app.send(id := app.add(step(-9).on("go"), key="a"), "go", "kept")
    t.advance()
    app.update(id, call=step(5))
    t.advance()
    assert heard == ["kept", "kept"]


def test_a_run_for_a_past_time_ends_an_agents_wait_or_begins_one(shop):
    app, t, step, _ = shop
    ids = [app.add(step(5).on("go"), key="a", paused=True), app.add(step(0), key="b", paused=True)]
    for id in ids:
        app.run_now(id, at=t.now - timedelta(days=1))
    t.advance()
    assert [app.get(id).waits_for for id in ids] == [(), ("go",)]
