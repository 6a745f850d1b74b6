from django.core.exceptions import BadRequest
from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST
from mysite.background import app

from orders.jobs import confirm, count_sale
from orders.models import Order


@require_POST
@transaction.atomic
def place(request: HttpRequest, item: str) -> JsonResponse:
    order = Order.objects.create(item=item)
    app.add(confirm(order.pk))  # Commits with the order, or not at all.
    app.after_response(count_sale(item))
    if item == "unicorn":
        raise BadRequest("out of stock")
    return JsonResponse({"id": order.pk})


def orders(request: HttpRequest) -> JsonResponse:
    return JsonResponse(dict(Order.objects.values_list("item", "confirmed")))


urlpatterns = [path("orders/", orders), path("orders/<item>", place)]
