"""Appended to the example's `orders/views.py`: a view and its job, which both wait for the test."""

from django.http import JsonResponse
from django.urls import path
from mysite.background import app
from orders.views import urlpatterns

from tests.kit import hold, note


@app.job
def slow(name: str):
    note(name)
    hold("job")


def sync_only(get_response):
    return lambda request: get_response(request)


def view(request, name):
    app.after_response(slow(name))
    note("in the view")
    hold(name)
    return JsonResponse({})


urlpatterns.append(path("view/<name>", view))
