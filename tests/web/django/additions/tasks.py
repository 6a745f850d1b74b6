"""Appended to the example's `orders/tasks.py`."""

from orders.tasks import task


@task(takes_context=True)
async def echo(context, value):
    print(f"echo {value} {context.attempt}\n", end="")  # One write, so one line.
    return value
