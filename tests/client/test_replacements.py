"""The steps of a replacement, taken one at a time with no worker."""

from nextcall.client import queues, replacements
from nextcall.loops import hub


def test_a_version_is_not_stored_once_a_newer_one_has_been_added(service):
    s = service.use("testing/service_jobs.py")
    server = s.app.temporal().server
    for version in range(3):
        id = s.app.add(s.index("a", version), key="a", if_exists="replace")
    older, newer = hub().wait(replacements._received(server, id))
    assert not hub().wait(replacements.try_to_store(server, older))
    assert hub().wait(replacements.try_to_store(server, newer))
    (stored,) = hub().wait(queues.read(server, id)).entries
    assert stored.call == s.index("a", 2)
