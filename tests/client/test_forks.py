from tests.support import ROOT
from tests.waiting import until


def test_children_and_grandchildren_of_a_process_that_used_a_verb_use_verbs_too(service):
    service.use("client/stored_jobs.py")
    # glibc then overwrites what it frees, so a pointer to a parent's thread fails every time.
    service.env["GLIBC_TUNABLES"] = "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0"
    service.python(ROOT / "tests/client/forking.py")
    children = 3 * 3
    in_the_code, at_exit = 8 * (children + 2), children + 1
    until(lambda: len(service.app.list(kind="job")) >= in_the_code + at_exit)
    assert len(service.app.list(kind="job")) == in_the_code + at_exit


def test_a_failure_of_the_fork_fix_hurts_only_the_child(service):
    service.use("client/stored_jobs.py")
    printed = service.python(ROOT / "tests/client/forking_without_the_library.py").stdout
    assert "use no verb before the fork" in printed
    until(lambda: len(service.app.list(kind="job")) == 2)
