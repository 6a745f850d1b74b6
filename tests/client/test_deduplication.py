"""A record that is sent again changes nothing, whatever has happened since."""

import asyncio
from functools import partial

import pytest

from nextcall import InvalidError
from nextcall.base.loops import hub

APPEND = {"key": "a", "if_exists": "append"}


@pytest.fixture
def s(service):
    return service.use("testing/going_on_jobs.py")


def test_a_replacement_that_is_sent_again_cancels_no_later_job(s, service):
    store = s.app.temporal()
    id = s.app.add(s.deliver("a", 0), delay="1h", **APPEND)
    s.app.add(s.deliver("a", 1), **APPEND)
    record = s.app.aio.plan(s.deliver("a", 2), {"key": "a", "if_exists": "replace"})
    checkpoint = hub().wait(store.checkpoint(record))
    hub().wait(store.put_once(record, checkpoint))
    s.app.add(s.deliver("a", 3, "holds"), **APPEND)
    s.app.add(s.deliver("a", 4), **APPEND)
    service.worker()
    service.noted(1, "holding")
    hub().wait(store.put_once(record, checkpoint))
    service.open()
    assert s.app.wait(id, timeout="1m").state == "finished"
    assert service.notes("a") == [2, 3, 4]


def test_a_repeated_request_does_not_undo_a_later_change(s):
    def add(key, hour):
        return asyncio.run(s.app.aio.once(key).add(s.publish(1), cron=f"0 {hour} 1 1 *"))

    for key, hour in [("a", 1), ("b", 2), ("c", 3), ("b", 2)]:
        id = add(key, hour)
    assert s.app.get(id).schedule == "0 3 1 1 *"


@pytest.mark.parametrize("kind", ["agent", "cron"])
def test_what_a_live_entry_has_refused_is_stored_once_that_is_removed(s, kind):
    function = s.listen if kind == "agent" else partial(s.count_down, 1)
    options = {} if kind == "agent" else {"cron": "0 0 1 1 *"}
    id = s.app.add(function(), **options)
    with pytest.raises(InvalidError, match="first added with other arguments"):
        asyncio.run(s.app.aio.once("a").add(function(5), **options))
    s.app.remove(id)
    assert asyncio.run(s.app.aio.once("a").add(function(5), **options)) == id
    assert s.app.get(id).call == function(5)
