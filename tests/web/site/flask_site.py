import flask
from service import app, note

from nextcall.web import WSGIMiddleware

web = flask.Flask(__name__)
web.wsgi_app = WSGIMiddleware(web.wsgi_app, app)


@app.job
async def count_visit() -> None:
    note("after the response")


@web.get("/")
def show():
    app.after_response(count_visit())
    return app.get(app.add(count_visit(), delay="1h")).state


app.list()  # The parent has used the facade before it forks.
