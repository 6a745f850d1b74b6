"""The service whose records are kept in this folder. Old recordings must still fit its calls."""

import zlib

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from nextcall import Call, Fatal, current
from tests.kit import first_time, hold, is_open, make_app, note


class Codec(PayloadCodec):
    async def encode(self, payloads):
        packed = (zlib.compress(one.SerializeToString()) for one in payloads)
        return [Payload(metadata={"encoding": b"binary/zlib"}, data=one) for one in packed]

    async def decode(self, payloads):
        return [Payload.FromString(zlib.decompress(one.data)) for one in payloads]


app = make_app(codec=Codec() if is_open("codec") else None)


@app.agent(every="1h", jitter="1m")
def sync(shop: str, cursor: int = 0) -> Call | None:
    note(shop, cursor)
    current().progress(cursor, total=100)
    if shop == "held":
        hold()
    if shop == "flaky" and first_time("flaky"):
        raise OSError("down")
    if shop == "fatal":
        raise Fatal("revoked")
    if shop == "long":
        return sync(shop, cursor + 1).after(0.01) if cursor < 90 else None
    return sync(shop, cursor + 1)


@app.job(backoff="1h")
def mail(to: str):
    note("mail", to)
    if to in ("fatal", "flaky") and not is_open("fixed"):
        raise {"fatal": Fatal, "flaky": OSError}[to]("bounced")
    return to


@app.job(backoff="30s")
def bulk(how: str, n: int):
    note("bulk", how, n, current().attempt)
    if how != "later" and not is_open("fixed"):
        raise {"fatal": Fatal, "flaky": OSError}[how](f"bounced {n}")
