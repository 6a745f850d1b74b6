"""`nextcall dev` restarts its worker when the app changes, and ends when its server dies."""

import psutil
import pytest

from tests.servers.ports import free_port
from tests.support import ROOT, is_alive
from tests.waiting import until

CODE = (ROOT / "tests/cli/greeting_jobs.py").read_text()
EDITED_CODE = CODE.replace("the first greeting", "the second greeting")

pytestmark = pytest.mark.embedded


@pytest.fixture
def start_dev(alone):
    alone.spec, alone.env = None, {"TEMPORAL_ADDRESS": ""}

    def start(*words):
        ports = ["--port", alone.server.port, "--ui-port", free_port()]
        dev = alone.spawn("-m", "nextcall", "dev", *ports, *words, forked=True)
        serves(dev, 1)
        return dev

    return start


def serves(dev, times):
    until(lambda: dev.log().count(" serves ") == times or dev.poll() is not None)
    assert dev.poll() is None, dev.log()


@pytest.mark.long
def test_an_edit_restarts_the_worker_and_a_syntax_error_does_not_end_it(alone, start_dev):
    code, toml = alone.folder / "shop.py", alone.folder / "nextcall.toml"
    code.write_text(CODE)
    toml.write_text('app = "shop:app"\n')
    dev = start_dev()

    code.write_text("def broken(:")
    until(lambda: "it starts again when you save" in dev.log())
    assert dev.log().count("SyntaxError") == 1
    code.write_text(EDITED_CODE)
    serves(dev, 2)
    alone.cli("add", "greet")
    until(lambda: "the second greeting" in dev.log())

    toml.write_text('app = "shop:app"\n[cron.nightly]\nexpression = "@daily"\naction = "greet"\n')
    serves(dev, 3)
    until(lambda: alone.json("list"))
    assert alone.json("show", "nightly")["schedule"] == "@daily"
    alone.stop(dev)


def test_no_reload_keeps_the_worker_and_a_dead_server_ends_everything(alone, start_dev):
    (code := alone.folder / "shop.py").write_text(CODE)
    dev = start_dev("--app", "shop:app", "--no-reload", "--processes", "2")
    code.write_text(EDITED_CODE)
    alone.cli("add", "greet")
    until(lambda: "the first greeting" in dev.log())

    processes = psutil.Process(dev.pid).children(recursive=True)
    (server,) = [one for one in processes if "start-dev" in one.cmdline()]
    server.kill()
    assert dev.wait(60) == 1
    assert "the embedded Temporal was killed by SIGKILL" in dev.log()
    assert "restarting" not in dev.log()
    until(lambda: not any(is_alive(one.pid) for one in processes))


def test_no_reload_says_that_its_worker_was_killed(alone, start_dev):
    (alone.folder / "shop.py").write_text(CODE)
    dev = start_dev("--app", "shop:app", "--no-reload")
    children = psutil.Process(dev.pid).children()
    (worker,) = [one for one in children if "dev_worker" in " ".join(one.cmdline())]
    worker.kill()
    assert dev.wait(60) == 1
    assert "the worker was killed by SIGKILL" in dev.log()
