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


def test_work_that_never_waits_is_an_error_and_not_a_hang(monkeypatch):
    monkeypatch.setattr("nextcall.testing.clock._RUNS_AT_ONE_INSTANT", 100)
    app = App("shop")

    @app.agent(every=0)
    def spin() -> Call:
        return spin()

    @app.job
    def chain(goes_on: bool):
        if goes_on:
            app.add(chain(True))

    for call in (spin(), chain(True)):
        with app.testing() as t, pytest.raises(NextcallError, match="no wait"):
            app.add(call)
            t.advance("1s")
    with app.testing() as t:
        app.add_many(chain(False) for _ in range(300))
        t.advance()
        assert len(t.runs) == 300


def test_a_job_that_returns_retry_is_dead_and_not_finished():
    app = App("shop")

    @app.job
    def limited():
        return Retry(after=1)

    with app.testing(raise_errors=False):
        entry = app.wait(app.add(limited(), key="k"))
    assert (entry.state, entry.last_error) == ("dead", "returned Retry(...); raise it instead")


def test_advance_outside_the_block_is_an_error():
    with pytest.raises(NextcallError, match="only inside `with"):
        App("shop").testing().advance()


def test_ctrl_c_ends_a_test_that_lets_jobs_fail():
    app = App("shop")

    @app.job
    def interrupted():
        raise KeyboardInterrupt

    with app.testing(raise_errors=False), pytest.raises(KeyboardInterrupt):
        app.run(interrupted())


def test_run_raises_the_failure_of_another_job():
    app = App("shop")

    @app.job
    def divide(by: int) -> float:
        return 1 / by

    with app.testing():
        app.add(divide(0))
        with pytest.raises(ZeroDivisionError):
            app.run(divide(1), delay="1s")


def test_adding_a_cron_job_again_loses_no_firing_that_is_due():
    app = App("shop")

    @app.job
    def report(): ...

    @app.agent(every="1h", priority=1)
    def ensure() -> Call:
        app.add(report(), cron="0 * * * *")
        return ensure()

    with app.testing(now=START) as t:
        app.add(ensure())
        t.advance("5h")
    assert [run.at.hour for run in t.runs if run.name == "report"] == [13, 14, 15, 16, 17]


def test_a_run_is_seen_as_running_and_is_told_to_stop():
    app, seen = App("shop"), []

    def look(change):
        current().progress(1, 2)
        entry = app.get(current().id)
        change(entry.id)
        seen.append((entry.state, entry.progress.done, current().stopping))

    @app.job
    def job():
        look(app.remove)

    @app.agent(every="1h")
    def agent() -> Call:
        look(app.pause)
        return agent()

    with app.testing() as t:
        app.add(job(), key="k")
        app.add(agent())
        t.advance()
    assert seen == [("running", 1, True)] * 2


def test_a_retry_after_date_goes_by_the_virtual_clock():
    app = App("shop")

    @app.job
    def limited():
        raise Retry(after="Sat, 27 Mar 2027 12:05:00 GMT")

    with app.testing(now=START) as t:
        id = app.add(limited(), key="k")
        t.advance()
        assert app.get(id).next_run == START + timedelta(minutes=5)


@pytest.mark.parametrize("hook", ["on_stop", "on_remove"])
def test_advance_raises_the_exception_of_a_hook(hook):
    app = App("shop")

    @app.job
    def work(): ...

    @getattr(app, hook)
    def broken(entry):
        raise KeyError(hook)

    def finish_one_and_remove_one(t):
        app.add(work())
        app.remove(app.add(work()))
        t.advance()

    with app.testing() as t:
        with pytest.raises(KeyError, match=hook):
            finish_one_and_remove_one(t)
        t.advance()
        assert len(t.runs) == 1
    with app.testing(raise_errors=False) as t:
        finish_one_and_remove_one(t)
        assert len(t.runs) == 1


def test_a_hooks_exception_does_not_hide_the_jobs():
    app = App("shop")
    app.on_stop(lambda entry: entry.headers["missing"])

    @app.job(attempts=1)
    def work():
        raise OSError("the cause")

    with app.testing() as t, pytest.raises(KeyError) as raised:
        app.add(work())
        t.advance()
    assert str(raised.value.__context__) == "the cause"


def test_a_new_call_with_a_shorter_interval_makes_up_no_runs_from_before_the_update():
    app = App("shop")

    @app.agent(every="1d", catch_up=True)
    def daily() -> Call:
        return daily()

    @app.agent(every="1h", catch_up=True)
    def hourly() -> Call:
        return hourly()

    with app.testing(now=datetime(2030, 1, 1, tzinfo=UTC)) as t:
        id = app.add(daily())
        t.advance("20h30m")
        app.update(id, call=hourly())
        t.advance()
        assert [run.name for run in t.runs] == ["daily", "hourly"]
        assert app.get(id).next_run == datetime(2030, 1, 1, 21, tzinfo=UTC)


@pytest.mark.parametrize(
    ("is_running", "runs"), [(True, ["daily", "hourly"]), (False, ["hourly", "hourly"])]
)
def test_a_time_that_is_due_when_an_agent_gets_a_new_call_is_served_once(is_running, runs):
    app = App("shop")

    @app.agent(every="1h", catch_up=True)
    def hourly() -> Call:
        return hourly()

    @app.agent(every="1d", catch_up=True)
    def daily(day: int = 0) -> Call:
        if day == 1:
            app.update(current().id, call=hourly())
        return daily(day + 1)

    with app.testing(now=START) as t:
        id = app.add(daily())
        t.advance()
        if not is_running:
            app.pause(queue="default")
            t.advance("24h10m")
            app.update(id, call=hourly())
            app.resume(queue="default")
        t.advance(START + timedelta(hours=25) - t.now)
        assert [run.name for run in t.runs] == ["daily", *runs]
        assert [(run.scheduled_at - START) / timedelta(hours=1) for run in t.runs] == [0, 24, 25]


@pytest.mark.parametrize(
    ("header", "wait"), [("30", 30), ("0", 1), ("999d", 86400), ("soon!", 600), (None, 600)]
)
def test_retry_falls_back_to_a_wait_of_the_jobs_own(header, wait):
    app = App("shop")

    @app.job
    def limited():
        raise Retry(after=header, otherwise="10m")

    with app.testing(now=START) as t:
        id = app.add(limited(), key="k")
        t.advance()
        assert app.get(id).next_run == START + timedelta(seconds=wait)


def blocked_cron(app, expression="*/10 * * * *", wait="35m", **options):
    """Return a cron job whose first run is retried after this wait."""
    waits = [wait]

    @app.cron(expression, **options)
    def report():
        if waits:
            raise Retry(after=waits.pop())

    return report


@pytest.mark.parametrize("missed", ["once", "skip", "all"])
def test_a_run_for_a_past_time_takes_no_turn_from_the_firings_that_wait_behind_it(missed):
    app, start = App("shop"), datetime(2040, 1, 1, tzinfo=UTC)
    report = blocked_cron(app, overlap="queue", missed=missed)
    with app.testing(now=start) as t:
        t.advance("11m")
        app.run_now(report(), at=start - timedelta(minutes=5))
        t.advance("35m")
    assert [run.scheduled_at.minute for run in t.runs] == [10, 10, 55, 20, 30, 40]


@pytest.mark.parametrize("missed", ["once", "all"])
def test_a_run_now_is_dropped_while_a_run_that_allows_no_overlap_is_retrying(missed):
    app = App("shop")
    report = blocked_cron(app, missed=missed)
    with app.testing(now=datetime(2040, 1, 1, tzinfo=UTC)) as t:
        t.advance("11m")
        app.run_now(report())
        t.advance("35m")
    assert [run.scheduled_at.minute for run in t.runs] == [10, 10]


def test_a_firing_that_was_missed_between_a_run_and_a_run_now_is_made_up():
    app = App("shop")
    report = blocked_cron(app, "* * * * *", "30s", missed="all")
    with app.testing(now=datetime(2040, 1, 1, tzinfo=UTC)) as t:
        t.advance("110s")
        app.pause(queue="default")
        app.run_now(report())
        t.advance("20s")
        app.resume(queue="default")
        t.advance("1m")
    assert [f"{run.scheduled_at:%M:%S}" for run in t.runs[2:]] == ["01:50", "02:00", "03:00"]
