"""The search attribute that holds an entry's state."""

from temporalio.api.operatorservice.v1 import RemoveSearchAttributesRequest

from tests.waiting import until

JOBS = "testing/on_call_jobs.py"


def test_an_agents_state_is_written_only_when_it_changes(service):
    s = service.use(JOBS)
    service.worker()
    id = s.app.add(s.digest(1))

    async def states(client):
        history = await client.get_workflow_handle(id).fetch_history()
        upserts = [e.upsert_workflow_search_attributes_event_attributes for e in history.events]
        written = [one.search_attributes.indexed_fields for one in upserts]
        return [one["NextcallState"].data for one in written if "NextcallState" in one]

    service.entry(id, runs=1)
    s.app.run_now(id)
    service.entry(id, runs=2)
    assert service.ask(states) == []
    s.app.pause(id)
    until(lambda: service.ask(states) == [b'"paused"'])
    s.app.resume(id)
    until(lambda: service.ask(states) == [b'"paused"', b'"active"'])


def test_everything_works_where_it_is_not_registered(alone):
    alone.server.start()
    s = alone.use(JOBS)
    request = RemoveSearchAttributesRequest(
        namespace="default", search_attributes=["NextcallState"]
    )
    alone.ask(lambda client: client.operator_service.remove_search_attributes(request))
    alone.worker()
    agent = s.app.add(s.migrate())
    s.app.add(s.deliver(1))
    alone.entry(agent, state="paused")
    until(lambda: s.app.list(state="dead"))
    s.app.update(agent, call=s.migrate(39))
    s.app.resume(agent)
    alone.entry(agent, state="paused", runs=41)
