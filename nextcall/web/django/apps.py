from django.apps import AppConfig
from django.conf import settings
from django.utils.module_loading import autodiscover_modules

from nextcall.web.django import get_app


class NextcallConfig(AppConfig):
    name = "nextcall.web.django"
    label = "nextcall"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from nextcall.web.django.connections import FreshConnections
        from nextcall.web.django.outbox import DjangoOutbox

        app = get_app()
        app.outbox = DjangoOutbox(app)
        if FreshConnections not in app.registry.guards:
            app.registry.guards.append(FreshConnections)
        autodiscover_modules("jobs")
        backends = [one.get("BACKEND", "") for one in getattr(settings, "TASKS", {}).values()]
        if any(backend.startswith("nextcall.") for backend in backends):
            autodiscover_modules("tasks")
