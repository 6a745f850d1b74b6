"""What the tests do inside the example project. `Project.step` calls one of these by name."""

import os
import signal
from datetime import timedelta

from django.db import transaction
from django.utils import timezone
from mysite.background import app
from orders import tasks
from orders.jobs import confirm
from orders.models import Order

from nextcall import InvalidError
from nextcall.web.django.models import OutboxRow


def crash_after_a_commit():
    with transaction.atomic():
        transaction.on_commit(lambda: os.kill(os.getpid(), signal.SIGKILL))
        app.add_many(confirm(Order.objects.create(item=item).pk) for item in ("jam", "rye"))


def count_outbox_rows():
    print(OutboxRow.objects.count())


def enqueue_tasks():
    for priority in (-100, 0, 100):
        print(tasks.echo.using(priority=priority).enqueue(priority).id)
    print(tasks.echo.using(run_after=timezone.now() + timedelta(hours=1)).enqueue("later").id)
    with transaction.atomic():
        result = tasks.share_of.enqueue(item="tea")
        result.refresh()
    print(result.id)


def print_results(first_id, later_id, failed_id):
    first, later = tasks.echo.get_result(first_id), tasks.echo.get_result(later_id)
    failed = tasks.share_of.get_result(failed_id)
    print(first.return_value, first.task.priority, first.attempts, later.status, failed.status)
    print(failed.errors[0].exception_class.__name__, failed.task.queue_name, failed.kwargs)


def run_and_batch_in_a_transaction():
    for verb, given in ((app.run, confirm(1)), (app.batch, [])):
        try:
            with transaction.atomic():
                verb(given)
        except InvalidError as error:
            print(str(error).split(",")[0])
