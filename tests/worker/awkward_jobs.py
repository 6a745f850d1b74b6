"""A service that sets logging up late, and has one declaration that cannot be used."""

import logging.config

from tests.kit import make_app

CONFIG = {
    "version": 1,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "INFO"},
}


def lifespan():
    logging.config.dictConfig(CONFIG)
    yield


app = make_app(lifespan=lifespan)


@app.job(attempts=1)
def fail():
    raise ValueError("on purpose")


@app.job
def unusable(connection: "Undefined"): ...  # noqa: F821


logging.config.dictConfig(CONFIG)
