"""Appended to the example's `orders/jobs.py`: jobs and hooks that use the database."""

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
