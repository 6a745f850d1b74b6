from mysite.background import app

from orders.models import Order


@app.job
def confirm(order_id: int) -> None:
    Order.objects.filter(pk=order_id).update(confirmed=True)


@app.job
def count_sale(item: str) -> None:
    print(f"Counted a sale of {item}", flush=True)
