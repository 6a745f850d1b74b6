"""A sign-up service. Run `nextcall dev --app service:app`, and `uvicorn service:site` beside it."""

from fastapi import FastAPI, HTTPException

from nextcall import App, Call
from nextcall.web import ASGIMiddleware

app = App("signups")
api = FastAPI()
site = ASGIMiddleware(api, app)


@app.job
async def count_visit(user: str) -> None:
    print(f"Counted a visit by {user}")


@app.job(queue="mail")
def send_welcome(user: str) -> None:
    print(f"Welcomed {user}")


@app.agent(every="1d")
def send_tips(user: str, day: int = 1) -> Call | None:
    print(f"Sent tip {day} to {user}")
    return send_tips(user, day + 1) if day < 3 else None


@api.put("/users/{user}")
async def sign_up(user: str) -> dict[str, str]:
    await app.aio.after_response(count_visit(user))
    await app.aio.add(send_welcome(user), group=user)
    return {"tips": await app.aio.add(send_tips(user), group=user, delay="1d")}


@api.delete("/users/{user}")
async def leave(user: str) -> dict[str, int]:
    if not (removed := await app.aio.remove(group=user)):
        raise HTTPException(404)
    return {"removed": removed}
