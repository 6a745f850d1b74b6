from tests.support import ROOT


def test_children_and_grandchildren_of_a_process_that_used_a_verb_use_verbs_too(service):
    service.use("client/stored_jobs.py")
    # glibc then overwrites what it frees, so a pointer to a parent's thread fails every time.
    service.env["GLIBC_TUNABLES"] = "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0"
    service.python(ROOT / "tests/client/forking.py")
    assert len(service.app.list(kind="job")) == 8 * (1 + 3 * 3 + 1)
