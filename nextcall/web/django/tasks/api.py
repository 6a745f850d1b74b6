"""`django.tasks`, or before Django 6 the `django-tasks` package, under one set of names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import django
from django.apps import apps

_IS_BACKPORT = django.VERSION < (6,) or apps.is_installed("django_tasks")
_PACKAGE = "django_tasks" if _IS_BACKPORT else "django.tasks"

base: Any = import_module(f"{_PACKAGE}.base")
signals: Any = import_module(f"{_PACKAGE}.signals")
exceptions: Any = import_module(f"{_PACKAGE}.exceptions")
package: Any = import_module(_PACKAGE)
normalize_json: Any = import_module(
    "django_tasks.utils" if _IS_BACKPORT else "django.utils.json"
).normalize_json

if TYPE_CHECKING:
    from django_tasks.backends.base import BaseTaskBackend as BaseTaskBackend
else:
    BaseTaskBackend = import_module(f"{_PACKAGE}.backends.base").BaseTaskBackend
