import flask
import pytest

from nextcall import App, UnavailableError
from nextcall.web import WSGIMiddleware


def make_site():
    app, web = App("site"), flask.Flask("site")
    web.wsgi_app = WSGIMiddleware(web.wsgi_app, app)

    @app.job
    def count_visit() -> None: ...

    return app, web, count_visit


def test_flasks_test_client_ends_a_request_without_closing_its_response():
    app, web, count_visit = make_site()

    @web.get("/")
    def show():
        app.after_response(count_visit())
        return "page"

    with app.testing() as jobs:
        assert web.test_client().get("/").text == "page"
        assert jobs.added == [count_visit()]


@pytest.mark.parametrize(
    ("error", "is_kept"),
    [(BrokenPipeError, True), (ConnectionRefusedError, False), (UnavailableError, False)],
)
def test_a_hang_up_keeps_a_requests_jobs_and_an_outage_behind_the_site_drops_them(error, is_kept):
    app, web, count_visit = make_site()

    @web.get("/")
    def show():
        yield "first"
        app.after_response(count_visit())
        raise error

    with app.testing() as jobs:
        with pytest.raises(error), web.test_client().get("/") as response:
            response.get_data()
        assert jobs.added == ([count_visit()] if is_kept else [])
