"""Another release of `agent_jobs.py`, whose `weekly` does not take the stored arguments."""

from tests.kit import make_app

app = make_app()


@app.agent(every=1)
def weekly(other: int): ...
