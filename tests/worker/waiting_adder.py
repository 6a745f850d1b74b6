"""Adds one run of each kind to `unruly_jobs.py`. They all wait for the test."""

from service import agent, app, job

app.add(agent("wait", "agent"))
app.run_now(app.add(job("wait", "cron"), cron="0 0 1 1 *"))
app.add(job("wait", "job"), key="job")
app.add_many([job("wait", "pack"), job("nothing", "other")])
