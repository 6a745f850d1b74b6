"""Tests as the project's authors would write them, with no server."""

from contextlib import suppress

from django.db import transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from shop import app, work
from tasks import ends


class Nested:
    databases = frozenset({"default", "billing"})

    def test_only_the_committed_block_counts(self):
        with app.testing() as jobs:
            self.client.get("/nested")
            self.assertEqual(jobs.added, [work("held and committed")])

    def test_an_add_needs_both_blocks(self):
        with app.testing() as jobs:
            with transaction.atomic():
                with transaction.atomic(using="billing"):
                    app.add(work("kept"))
                with suppress(KeyError), transaction.atomic(using="billing"):
                    app.add(work("dropped"))
                    raise KeyError
            self.assertEqual(jobs.added, [work("kept")])


class BothDatabases(Nested, TestCase):
    async def test_the_async_client_holds_jobs_too(self):
        with app.testing() as jobs:
            await self.async_client.get("/nested")
            self.assertEqual(len(await app.aio.list(kind="job")), 1)
            self.assertEqual(jobs.runs, [])


class RealCommits(Nested, TransactionTestCase):
    pass


class OneDatabase(TestCase):
    def test_a_verb_finds_a_job_once_its_block_has_ended(self):
        with app.testing() as jobs:
            with transaction.atomic():
                id = app.add(work("cancelled"), key=1)
                self.assertIsNone(app.get(id))
            self.assertEqual(app.remove(id), 1)
            jobs.advance()
            self.assertEqual(jobs.runs, [])

    def test_a_later_block_finds_the_jobs_of_an_earlier_one_and_not_its_own(self):
        for adds_first in (False, True):
            with app.testing() as jobs:
                with transaction.atomic():
                    cancelled = app.add(work("cancelled"))
                    app.add(work("kept"))
                with suppress(KeyError), transaction.atomic():
                    if adds_first:
                        self.assertIsNone(app.get(app.add(work("rolled back"))))
                    self.assertEqual(app.remove(cancelled), 1)
                    raise KeyError
                jobs.advance()
                self.assertEqual([run.call for run in jobs.runs], [work("kept")])

    def test_a_task_has_a_result_before_and_after_its_run(self):
        with app.testing() as jobs:
            with transaction.atomic():
                result = ends.enqueue("fine")
            result.refresh()
            self.assertEqual(result.status, "READY")
            jobs.advance()
            result.refresh()
            self.assertEqual(result.return_value, "fine")


class NoDatabase(SimpleTestCase):
    def test_the_clock_needs_no_database(self):
        with app.testing() as jobs:
            app.add(work("plain"))
            jobs.advance()
            self.assertEqual(len(jobs.runs), 1)
