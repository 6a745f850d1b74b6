"""Converts our records to Temporal's payloads."""

import dataclasses
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticJSONPlainPayloadConverter
from temporalio.converter import (
    BinaryNullPayloadConverter,
    BinaryPlainPayloadConverter,
    CompositePayloadConverter,
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    JSONProtoPayloadConverter,
    PayloadCodec,
)

from nextcall.model import records


class _RecordConverter(PydanticJSONPlainPayloadConverter):
    """Writes fields under their aliases, which the SDK's own converter would ignore."""

    def to_payload(self, value: Any) -> Payload:
        return Payload(metadata={"encoding": self.encoding.encode()}, data=records.dump(value))


class _PayloadConverter(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(
            BinaryNullPayloadConverter(),
            BinaryPlainPayloadConverter(),
            JSONProtoPayloadConverter(),  # The SDK answers its own queries in this encoding.
            _RecordConverter(),
        )


def data_converter(codec: PayloadCodec | None) -> DataConverter:
    plain = DataConverter(payload_converter_class=_PayloadConverter)
    if codec is None:
        return plain
    # A codec alone would leave the text of errors readable.
    return dataclasses.replace(
        plain,
        payload_codec=codec,
        failure_converter_class=DefaultFailureConverterWithEncodedAttributes,
    )
