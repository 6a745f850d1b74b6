from pathlib import Path

SECRET_KEY = "only for this example"
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "orders.views"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": Path(__file__).parent.parent / "db.sqlite3",
    }
}

INSTALLED_APPS = ["nextcall.web.django", "orders"]
MIDDLEWARE = ["nextcall.web.django.middleware.AfterResponseMiddleware"]
NEXTCALL_APP = "mysite.background:app"
TASKS = {"default": {"BACKEND": "nextcall.web.django.tasks.Backend", "QUEUES": ["default", "slow"]}}
