"""`sync` brings the Schedules in line with the declared cron jobs, and touches nothing else."""

from nextcall import App
from nextcall.base.loops import hub
from nextcall.facade.sync import sync
from tests.waiting import until

JOBS = "activities/cron_jobs.py"


def test_an_unchanged_sync_writes_nothing_and_a_deploy_keeps_a_pause(service):
    s = service.use(JOBS, tidy="30 2 * * *", options={"tz": "Europe/Berlin", "jitter": "1m"})
    (change,) = s.app.sync()
    s.app.pause(change.id)
    token = service.describe_schedule(change.id).raw_description.conflict_token
    assert s.app.sync() == []
    service.stop(service.worker())
    assert service.describe_schedule(change.id).raw_description.conflict_token == token
    s = service.use(JOBS, tidy="45 2 * * *")
    service.stop(service.worker())
    assert (s.app.get(change.id).state, s.app.get(change.id).schedule) == ("paused", "45 2 * * *")


def test_prune_spares_run_time_schedules_and_other_apps(service):
    s = service.use(JOBS)
    (declared,) = s.app.sync()
    made = s.app.add(s.report(), cron="0 0 1 1 *", group="t7")
    other = App(service.name + "x", address=service.address)
    other.cron("0 0 1 1 *", name="tidy")(lambda: None)
    (theirs,) = other.sync()
    s = service.use(JOBS, tidy=None)
    until(lambda: len(s.app.list()) == 2)
    service.stop(service.worker())
    assert [(c.action, c.id) for c in s.app.sync()] == [("stale", declared.id)]
    assert "drifted" in [problem.kind for problem in s.app.status().problems]
    assert [c["id"] for c in service.json("sync", "--prune")] == [declared.id]
    assert [bool(s.app.get(id)) for id in (declared.id, made)] == [False, True]
    assert other.get(theirs.id)


def test_prune_spares_a_run_time_schedule_that_was_given_another_function(offline):
    s = offline.use(JOBS, purge="0 3 1 1 *")
    with s.app.testing():
        id = s.app.add(s.purge(), group="acme")
        s.app.update(id, call=s.report())
        assert id not in [change.id for change in s.app.sync(prune=True)]
        assert (s.app.get(id).call, s.app.get(id).schedule) == (s.report(), "0 3 1 1 *")


def test_a_renamed_cron_job_keeps_its_one_schedule(service):
    (old,) = service.use(JOBS).app.sync()
    s = service.use(JOBS, options={"name": "sweep", "aliases": ["tidy"]})
    assert [(c.action, c.id) for c in s.app.sync(prune=True)] == [("change", old.id)]
    assert s.app.get(s.tidy()).id == old.id


def test_a_declaration_may_change_its_queue_and_keeps_the_arguments_it_was_switched_on_with(
    service,
):
    s = service.use(JOBS, purge="0 3 1 1 *")
    s.app.sync()
    id = s.app.add(s.purge(days=7))
    s = service.use(JOBS, options={"queue": "slow"}, purge="0 4 1 1 *")
    assert [change.action for change in s.app.sync()] == ["change", "change"]
    assert (s.app.get(id).call, s.app.get(id).schedule) == (s.purge(days=7), "0 4 1 1 *")
    assert (s.app.get(s.tidy()).queue, s.app.sync()) == ("slow", [])


def test_sync_does_not_bring_back_a_cron_job_that_was_removed_after_it_was_read(service):
    s = service.use(JOBS)
    id = s.app.add(s.tidy(), cron="0 0 1 1 *", group="t7")
    s = service.use(JOBS, options={"jitter": "1m"})
    store = s.app.temporal()
    stored = [hub().wait(store.read(id))]
    assert id in [
        change.id for change in hub().wait(sync(s.app.registry, store, dry_run=True, stored=stored))
    ]
    assert s.app.remove(id) == 1
    changes = hub().wait(sync(s.app.registry, store, stored=stored))
    assert s.app.get(id) is None
    assert id not in [change.id for change in changes]


def test_a_schedule_is_stale_once_its_declaration_is_disabled_unless_add_switches_it_on(service):
    (declared,) = service.use(JOBS).app.sync()
    s = service.use(JOBS, options={"enabled": False})
    assert [(change.action, change.id) for change in s.app.sync()] == [("stale", declared.id)]
    assert [change.action for change in s.app.sync(prune=True)] == ["prune"]
    assert s.app.get(declared.id) is None
    assert (s.app.add(s.tidy()), s.app.sync(prune=True)) == (declared.id, [])
