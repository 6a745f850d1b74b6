"""Appended to the example's `orders/jobs.py`: jobs and hooks that use the database."""

from django.db import connection
from mysite.background import app
from orders.models import Order


@app.job(attempts=1)
def plain():
    return Order.objects.count()


@app.job(attempts=1)
async def awaited():
    return await Order.objects.acount()


@app.on_stop
def plain_hook(entry):
    print(f"plain hook saw {Order.objects.count()}\n", end="")


@app.on_stop
async def async_hook(entry):
    print(f"async hook saw {await Order.objects.acount()}")


@app.job(name="count_uses")
def count_uses():
    """A temporary table lasts as long as its connection."""
    with connection.cursor() as cursor:
        cursor.execute("CREATE TEMPORARY TABLE IF NOT EXISTS uses (one integer)")
        cursor.execute("INSERT INTO uses VALUES (1)")
        return cursor.execute("SELECT count(*) FROM uses").fetchone()[0]
