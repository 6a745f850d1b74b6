"""`add` and `send` for a request with an idempotency key. A repeat of it stores nothing more.

The first request leaves its records in a receipt. Each request then stores the receipt's records
as an outbox stores its rows, so a repeat also finishes what a crash has left undone. A second,
empty receipt then says that all are stored, so that no repeat undoes what has happened since.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nextcall.base.errors import InvalidError
from nextcall.base.limits import PACK_BYTES
from nextcall.base.loops import each, hub
from nextcall.calls.call import Call
from nextcall.facade.finding import Key, Target
from nextcall.facade.messages import Letter
from nextcall.model import ids, records
from nextcall.model.receipts import Receipt
from nextcall.model.records import Sent

if TYPE_CHECKING:
    from nextcall.facade.verbs import Facade


@dataclass(frozen=True)
class Once:
    verbs: "Facade"
    key: str

    async def add(self, call: Call, **options: Any) -> str:
        await self.verbs.sync_clock()
        with self.verbs.add_span(call, options):
            record = self.verbs.plan(call, options)
            (stored,) = await hub().run(self._store(_digest([call], options), [record]))
        return stored.id

    async def add_many(self, calls: Sequence[Call], **options: Any) -> int:
        """Unlike the plain verb, this stores nothing if any call is refused."""
        await self.verbs.sync_clock()
        with self.verbs.add_span(None, options):
            planned: list[Sent] = [
                one for _, some in self.verbs.bulk(options).plan(calls) for one in some
            ]
            await hub().run(self._store(_digest(calls, options), planned))
        return len(calls)

    async def send(
        self,
        target: Target,
        /,
        name: str,
        data: object = None,
        *,
        group: str | None = None,
        key: Key = None,
    ) -> None:
        await self.verbs.sync_clock()
        letter = self.verbs.letter(target, name, data, group, key)
        request = ids.digest([letter.ids, name, letter.message.data])
        await hub().run(self._store(request, letter))

    async def _store(self, request: str, asked: list[Sent] | Letter) -> list[Sent]:
        store = self.verbs.store
        receipt = earlier = await store.receipt(self.key)
        if receipt is None:
            # Only the first request looks for a message's entry, which may have ended by a repeat.
            planned: list[Sent] = [await asked.record()] if isinstance(asked, Letter) else asked
            if sum(len(records.dump(record)) for record in planned) > PACK_BYTES:
                raise InvalidError(
                    f"a request with an idempotency key may store {PACK_BYTES:,} bytes; "
                    "send fewer calls at a time"
                )
            new = Receipt(request, await each(planned, self._with_checkpoint))
            receipt = await store.receipt(self.key, new)
        assert receipt
        if receipt.request != request:
            raise InvalidError("this idempotency key was used for another request; use a new one")
        stored = [record for record, _ in receipt.records]
        done = ids.digest([self.key, *(record.life for record in stored)])
        if not (earlier and await store.receipt(done)):
            for record, checkpoint in receipt.records:  # Jobs with one key must keep their order.
                await store.put_once(record, checkpoint)
            await store.receipt(done, Receipt(request, []))
        return stored

    async def _with_checkpoint(self, record: Sent) -> tuple[Sent, str]:
        record = await self.verbs.locate(record)
        return record, await self.verbs.store.checkpoint(record)


def _digest(calls: Sequence[Call], options: Mapping[str, Any]) -> str:
    asked = [[call.name, call.args, call.kwargs] for call in calls]
    return ids.digest([asked, {option: str(value) for option, value in options.items()}])
