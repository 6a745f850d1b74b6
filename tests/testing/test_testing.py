"""`app.testing()`, beyond the scenarios that it shares with the real server."""

from datetime import UTC, datetime, timedelta

import pytest

from nextcall import App, Call, NextcallError, Retry, current

START = datetime(2027, 3, 27, 12, tzinfo=UTC)


def test_advance_runs_everything_in_time_order():
    app = App("shop", tz="Europe/Berlin")

    @app.agent(every="1h")
    def hourly(n: int = 0) -> Call:
        return hourly(n + 1)

    @app.cron("30 2 * * *")
    def nightly(): ...

    @app.job(backoff="1m")
    async def mail():
        if current().attempt < 3:
            raise OSError

    with app.testing(now=START, raise_errors=False) as t:
        app.add(hourly())
        app.add(mail(), delay="90m")
        assert t.added == [hourly(), mail()]
        t.advance("7d")
        assert (t.now, app.get(hourly()).call) == (START + timedelta(days=7), hourly(169))
    assert [run.at for run in t.runs] == sorted(run.at for run in t.runs)
    assert [f"{run.at:%H:%M}" for run in t.runs if run.name == "mail"] == [
        "13:30",
        "13:31",
        "13:33",
    ]
    nights = [f"{run.at:%d %H:%M}" for run in t.runs if run.name == "nightly"]
    assert (len(nights), nights[:2]) == (7, ["28 01:00", "29 00:30"])


def test_a_jobs_exception_fails_the_test_and_each_test_starts_empty():
    app = App("shop")

    @app.job
    def broken():
        raise KeyError(current().services)

    with app.testing(services="a fake") as t:
        app.add(broken())
        with pytest.raises(KeyError, match="a fake"):
            t.advance()
    with app.testing():
        assert app.list(kind="job") == []


def test_an_around_cannot_turn_a_failure_into_a_finished_agent():
    app = App("shop")
    app.around(lambda: pytest.raises(OSError))

    @app.agent(every="1h")
    def broken() -> Call | None:
        raise OSError

    with app.testing(raise_errors=False) as t:
        id = app.add(broken())
        t.advance()
        assert app.get(id).state == "retrying"


def test_an_agent_that_never_waits_is_an_error_and_not_a_hang(monkeypatch):
    monkeypatch.setattr("nextcall.testing.clock._RUNS_AT_ONE_INSTANT", 100)
    app = App("shop")

    @app.agent(every=0)
    def spin() -> Call:
        return spin()

    with app.testing() as t, pytest.raises(NextcallError, match="no wait"):
        app.add(spin())
        t.advance("1s")


def test_a_retry_after_date_goes_by_the_virtual_clock():
    app = App("shop")

    @app.job
    def limited():
        raise Retry(after="Sat, 27 Mar 2027 12:05:00 GMT")

    with app.testing(now=START) as t:
        id = app.add(limited(), key="k")
        t.advance()
        assert app.get(id).next_run == START + timedelta(minutes=5)
