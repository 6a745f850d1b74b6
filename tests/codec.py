"""A codec that encrypts every payload, as a service with secrets would have."""

from cryptography.fernet import Fernet
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec


class Encrypting(PayloadCodec):
    key = Fernet(b"k" * 43 + b"=")

    async def encode(self, payloads):
        sealed = (self.key.encrypt(one.SerializeToString()) for one in payloads)
        return [Payload(metadata={"encoding": b"binary/encrypted"}, data=one) for one in sealed]

    async def decode(self, payloads):
        return [Payload.FromString(self.key.decrypt(one.data)) for one in payloads]
