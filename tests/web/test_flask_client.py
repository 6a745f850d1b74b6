import flask

from nextcall import App
from nextcall.web import WSGIMiddleware


def test_flasks_test_client_ends_a_request_without_closing_its_response():
    app, web = App("site"), flask.Flask("site")
    web.wsgi_app = WSGIMiddleware(web.wsgi_app, app)

    @app.job
    def count_visit() -> None: ...

    @web.get("/")
    def show():
        app.after_response(count_visit())
        return "page"

    with app.testing() as jobs:
        assert web.test_client().get("/").text == "page"
        assert jobs.added == [count_visit()]
