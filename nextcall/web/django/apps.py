from django.apps import AppConfig
from django.conf import settings
from django.utils.module_loading import autodiscover_modules, import_string

from nextcall.web.django import get_app


class NextcallConfig(AppConfig):
    name = "nextcall.web.django"
    label = "nextcall"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from nextcall.web.django.connections import FreshConnections
        from nextcall.web.django.outbox import DjangoOutbox

        app = get_app()
        app.aio.outbox = DjangoOutbox(app)
        if FreshConnections not in app.registry.guards:
            app.registry.guards.append(FreshConnections)
        autodiscover_modules("jobs")
        backends = getattr(settings, "TASKS", {})
        ours = [alias for alias, options in backends.items() if _is_ours(options.get("BACKEND"))]
        if ours:
            from nextcall.web.django.tasks import serve_backends

            serve_backends(ours)
            autodiscover_modules("tasks")


def _is_ours(backend: str | None) -> bool:
    """Whether the path names our tasks backend, or a subclass of it."""
    try:
        ancestors = getattr(import_string(backend or ""), "__mro__", ())
    except ImportError:
        return False  # Django reports that when the backend is used.
    return any(one.__module__ == "nextcall.web.django.tasks" for one in ancestors)
