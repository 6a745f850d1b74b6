"""The app that a developer edits while `nextcall dev` runs it."""

from nextcall import App

app = App("shop")


@app.job
def greet():
    print("the first greeting")
