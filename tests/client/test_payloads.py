"""What a codec hides from the server."""

import pytest

from nextcall import App, InvalidError
from tests.waiting import until

JOBS = "shop_jobs.py"


@pytest.mark.embedded
def test_with_a_codec_no_argument_result_or_error_is_readable_on_the_server(alone):
    alone.server.start()
    s = alone.use(JOBS, encrypted=True)
    worker = alone.worker()
    secret = "TOPSECRET" + "я" * 200
    agent = s.app.add(s.sync(secret), key="k")
    alone.entry(agent, runs=1)
    s.app.update(agent, call=s.sync(f"fail {secret}"), delay=0)
    alone.entry(agent, state="retrying")
    assert alone.entry(s.app.add(s.mail(secret), key_by="to"), state="finished").result == secret
    alone.entry(s.app.add(s.mail(f"fail {secret}"), key="k"), state="retrying")
    s.app.add_many([s.mail(f"fail fatal {secret}"), s.mail(secret)])
    cron = s.app.add(s.mail(f"fail fatal {secret}"), cron="0 0 1 1 *")
    for runs in (1, 2):
        s.app.run_now(cron)
        assert "TOPSECRET" in alone.entry(cron, runs=runs).last_error
    until(lambda: len(s.app.list(state="dead")) == 3)
    with pytest.raises(InvalidError, match="codec"):
        App(alone.name, address=alone.address).get(agent)
    assert not [line for line in worker.log().splitlines() if " ran in " in line and "TOP" in line]
    alone.server.kill()
    # Every history, memo, summary and heartbeat is in these files.
    stored = b"".join(path.read_bytes() for path in alone.server.folder.glob("temporal.db*"))
    assert alone.name.encode() in stored and b"TOPSECRET" not in stored
