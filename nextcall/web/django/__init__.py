"""The Django app. Put "nextcall.web.django" in INSTALLED_APPS, and your App in NEXTCALL_APP."""

from functools import cache

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from nextcall.app import App


@cache
def get_app() -> App:
    spec = getattr(settings, "NEXTCALL_APP", None)
    app = import_string(spec.replace(":", ".")) if isinstance(spec, str) else None
    if not isinstance(app, App):
        raise ImproperlyConfigured('NEXTCALL_APP must name a nextcall App, as in "shop.jobs:app"')
    return app
