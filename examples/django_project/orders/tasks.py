try:
    from django.tasks import task
except ImportError:  # Before Django 6.
    from django_tasks import task

from orders.models import Order


@task(queue_name="slow")
def share_of(item: str) -> float:
    return Order.objects.filter(item=item).count() / Order.objects.count()
