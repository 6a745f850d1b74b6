"""Which entries `list` and the filters find."""

from nextcall import App, Call
from tests.waiting import until

JOBS = "activities/agent_jobs.py"


def test_a_long_list_tells_the_truth_with_no_worker(service):
    s = service.use(JOBS)
    s.app.add_many((s.weekly(str(n)) for n in range(210)), key_by="shop", delay="1d")
    service.drain()
    first, second, *_ = s.app.list()
    service.cli("pause", first.id)
    service.cli("remove", second.id)
    states = {entry["id"]: entry["state"] for entry in service.json("list")}
    assert (len(states), states[first.id], second.id in states) == (209, "paused", False)


def test_apps_and_groups_keep_apart(service):
    s = service.use(JOBS)
    groups = ["tenant-7", "tenant-70", "Tenant-7", "tenant-7/x", "' OR ''='", "%", "-", "магазин"]
    for group in groups:
        s.app.add(s.weekly(), group=group)
    other = App(s.app.name + "x", address=service.address)
    other.add(Call("weekly"), every="1h", group="tenant-7")
    for group in groups:
        assert [entry.group for entry in s.app.list(group=group)] == [group]
    assert s.app.remove(group="tenant-7") == 1
    assert (len(s.app.list()), len(other.list())) == (len(groups) - 1, 1)


def test_a_cron_job_that_was_given_another_function_is_found_by_that_name(service):
    s = service.use("activities/queue_jobs.py")
    id = s.app.add(s.work(1), cron="0 0 1 1 *", key="k")
    s.app.add(s.work(2), cron="0 0 1 1 *", key="other")
    s.app.update(id, call=s.slow(1))
    another_process = App(s.app.name, address=service.address)
    for app in (s.app, another_process):
        assert until(lambda app=app: [entry.id for entry in app.list(name="slow")]) == [id]
    assert s.app.remove(name="slow") == 1
