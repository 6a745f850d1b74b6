"""gunicorn's settings for a parent that is patched by gevent, and adds a job before it forks."""

from gevent import monkey

monkey.patch_all()
preload_app = True


def when_ready(server):
    from shop import app, work

    app.add(work("parent"))
