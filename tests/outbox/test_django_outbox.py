"""One row makes one job, and a rollback makes none, on SQLite and on PostgreSQL."""

import signal

import pytest

from tests.web.django_site import Site


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def running_site(request, temporal, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"), temporal.address, request.param)
    site.worker_without_relay()
    yield site
    site.close()


@pytest.fixture
def site(running_site):
    running_site.forget()
    return running_site


def test_racing_senders_make_one_job_of_each_row(site):
    site.step("race")
    names = [f"{kind} {number}" for kind in ("keyed", "unkeyed") for number in range(60)]
    assert site.ran() == sorted(names)


def test_a_resend_repeats_nothing_that_has_finished_or_was_removed(site):
    assert site.step("crash_before_the_delete") == {"rows": [8, 0], "came back": []}
    assert site.ran() == [
        "agent",
        "key used again",
        "key used before",
        "key used since",
        "new key",
        "unkeyed 1",
        "unkeyed 2",
    ]


def test_a_claimed_row_that_never_arrived_is_sent_though_its_id_was_used_before(site):
    assert site.step("crash_before_the_send") == [1, 1]
    assert site.ran() == ["first", "second"]


def test_temporal_drops_the_start_of_a_sender_that_stalled(site):
    site.step("stall_before_the_start")
    assert site.ran() == ["first", "second"]


def test_what_savepoints_leave_travels_as_one_pack_under_the_ids_that_add_gave(site):
    answer = site.step("savepoints_and_packs")
    assert answer["sent"] == [100]
    assert sorted(map(tuple, site.notes("ran"))) == sorted(answer["ids"].items())


def test_a_script_that_commits_and_exits_gets_its_jobs_sent(site):
    site.python("steps.py", "commit_and_exit")
    site.noted(3, "ran")
    assert site.ran() == ["script 0", "script 1", "script 2"]


def test_the_previous_releases_rows_are_sent_once(site):
    assert site.step("rows_of_the_previous_release") == [[], 0]
    assert site.ran() == ["new", "sent False", "sent True", "unsent False", "unsent True"]


def test_a_row_that_cannot_be_sent_keeps_its_error_and_holds_up_no_other(site):
    assert "not a record" in site.step("a_row_that_is_refused")
    assert site.ran() == ["behind it"]


def test_status_shows_a_row_that_can_never_be_sent_whatever_other_databases_do(site):
    id = site.step("write_a_broken_row")
    try:
        ((shown, why),) = site.step("status_with_a_database_out_of_reach")
        printed = site.cli("status", status=1).stdout
    finally:
        assert site.step("delete_the_broken_row") == []
    assert shown == id
    for words in ("not a record", "nextcall_outbox", "billing", "NULL"):
        assert words in why
        assert words in " ".join(printed.split())


def test_a_web_machine_whose_clock_is_ahead_does_not_delay_the_relay(site):
    ahead, sent = site.step("add_on_a_clock_that_is_ahead")
    assert (ahead <= 0, sent) == (True, 1)


def test_an_add_in_a_transaction_on_an_unmigrated_database_is_refused(site):
    answer = site.step("adds_on_unmigrated_databases")
    for alias, refusal in answer["refusals"]:
        assert f"run `manage.py migrate --database {alias}`" in refusal
    assert (answer["rows"], site.ran()) == (0, ["default"])


def test_a_first_add_waits_for_another_writer_though_it_looks_for_the_table(site):
    site.step("first_add_beside_another_writer")
    assert site.ran() == ["waited"]


def test_a_job_needs_the_commit_of_every_database_that_was_in_a_transaction(site):
    assert site.step("several_databases") == 0
    site.noted(4, "ran")
    assert site.ran() == [
        "billing",
        "billing in default",
        "default in billing",
        "held and committed",
    ]


def test_a_job_that_the_web_pool_passes_on_needs_the_commit_too(site):
    site.step("jobs_passed_on_in_the_web_pool")
    assert site.ran() == ["passed on and committed"]


def test_a_crash_after_the_last_commit_loses_no_job_on_any_database(site):
    site.step("die_after_both_commits", status=-signal.SIGKILL)
    site.step("die_after_a_routed_commit", status=-signal.SIGKILL)
    site.step("relay")
    assert site.ran() == ["both", "routed"]


def test_with_autocommit_off_a_job_follows_the_programs_own_commit(site):
    assert site.step("manual_transactions") == 0
    assert site.ran() == ["committed", "committed before a rollback", "committed in a block"]


def test_the_test_clock_takes_no_row_that_waits_for_temporal(site):
    assert site.step("a_test_beside_real_rows") == 0
    assert site.ran() == ["real"]


def test_appended_jobs_and_messages_follow_their_transactions(site):
    assert site.step("order_and_messages") == ["go"]
    assert [name for name, _ in site.notes("ran")] == list("abcd")


def test_a_keys_jobs_and_messages_keep_their_order_across_nested_databases(site):
    assert site.step("order_across_nested_databases") == 0
    by_key = sorted((name for name, _ in site.notes("ran")), key=lambda name: name[0])
    assert by_key == ["a1", "a2", "a3", "b1", "b2", "b3"]


def test_a_verb_raises_if_its_job_may_be_in_an_outbox_that_cannot_be_read(site):
    endings = site.step("remove_while_the_outbox_cannot_be_read")
    assert endings == ["unavailable", "unavailable", 1]


def test_a_block_on_a_read_only_replica_holds_jobs_back_until_its_commit(site):
    assert site.step("adds_inside_a_block_on_a_replica") == 0
    assert [name for name, _ in site.notes("ran")] == ["first", "second"]


def test_a_job_whose_outer_block_has_rolled_back_takes_no_message_later(site):
    assert site.step("send_after_an_outer_rollback") == "not found"
