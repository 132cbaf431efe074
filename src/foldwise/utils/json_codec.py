"""JSON conversion of dataclasses and structs that contain messages.

msgspec converts and validates the values. The standard library reads and writes the text, because it can escape
to ASCII, which is valid in every terminal encoding, and accepts the lone surrogates of undecodable file names.
"""

import json
from typing import Any

import msgspec

from foldwise.utils.messages import Interface, Message, Param, render_message


class _EncodedParam(msgspec.Struct):
    parameter: str
    value: Any = msgspec.UNSET


def encode_json(value: object, interface: Interface | None = None) -> str:
    """Return `value` as one line of strict ASCII JSON.

    Each Message is rendered for `interface`. With None, its parameter references are preserved for `decode_json`.
    """

    def encode_subclass(instance: object) -> object:
        if isinstance(instance, Message):
            return _encode_segments(instance) if interface is None else render_message(instance, interface)
        for base_type in (str, int, float):  # For subclasses such as numpy.float64.
            if isinstance(instance, base_type):
                return base_type(instance)
        raise TypeError(f"Cannot encode an object of type {type(instance).__name__} as JSON.")

    return json.dumps(msgspec.to_builtins(value, enc_hook=encode_subclass), allow_nan=False)


def decode_json(text: str | bytes, expected_type: Any) -> Any:
    """Parse JSON as `expected_type`. Raise ValueError if it is malformed or does not match."""
    return convert_json_value(json.loads(text), expected_type)


def convert_json_value(json_value: object, expected_type: Any) -> Any:
    """Convert parsed JSON to `expected_type`. Raise ValueError if it does not match."""
    return msgspec.convert(json_value, expected_type, dec_hook=_decode_message)


def _encode_segments(message: Message) -> str | list[str | _EncodedParam]:
    if not message.parameters:
        return str(message)
    return [_encode_param(segment) if isinstance(segment, Param) else segment for segment in message.segments]


def _encode_param(param: Param) -> _EncodedParam:
    return _EncodedParam(param.name, msgspec.UNSET if param.value is ... else param.value)


def _decode_message(expected_type: type, json_value: object) -> Message:
    if expected_type is not Message:
        raise NotImplementedError
    segments = msgspec.convert(json_value, str | list[str | _EncodedParam])
    if isinstance(segments, str):
        return Message(segments)
    return Message(*(segment if isinstance(segment, str) else _decode_param(segment) for segment in segments))


def _decode_param(encoded: _EncodedParam) -> Param:
    return Param(encoded.parameter, ... if encoded.value is msgspec.UNSET else encoded.value)
