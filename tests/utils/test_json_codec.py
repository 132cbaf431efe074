import json
from dataclasses import dataclass

import numpy as np
import pytest

from foldwise.utils.json_codec import decode_json, encode_json
from foldwise.utils.messages import Message, Param, render_message

MESSAGE = Message(t"Use {Param('date_order', 'dmy')}, {Param('prune', False)} or {Param('k')}.")


@dataclass
class Summary:
    notes: list[Message]
    mean: float


def test_encode_json_renders_nested_messages_for_interface():
    text = encode_json({"summary": Summary([MESSAGE], np.float64(0.5))}, "cli")
    assert json.loads(text) == {"summary": {"notes": ["Use --date-order dmy, --no-prune or --k."], "mean": 0.5}}


def test_decode_json_restores_parameter_references():
    summary = decode_json(encode_json(Summary([MESSAGE, Message("No parameters.")], 1.0)), Summary)
    assert [render_message(note, "cli") for note in summary.notes] == [
        "Use --date-order dmy, --no-prune or --k.",
        "No parameters.",
    ]


def test_encode_json_writes_ascii_for_any_text():
    text = "ä\x9b\udcff"
    assert encode_json(text).isascii()
    assert decode_json(encode_json(text), str) == text


def test_encode_json_rejects_nan():
    with pytest.raises(ValueError, match="not JSON compliant"):
        encode_json(float("nan"))
