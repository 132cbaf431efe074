"""The JSON envelope, and the stored keys of the checkpoint header."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from foldwise.persistence.schema.checkpoint import CHECKPOINT_FORMAT, CheckpointHeader
from foldwise.persistence.serialization import DocumentFormat, to_json_value
from foldwise.stats.operating_point import RateEstimate

DOCUMENT_PATH = Path("document.json")


def test_to_json_value_converts_dataclasses_numpy_scalars_and_non_finite_numbers():
    value = {"rate": RateEstimate(np.float64(0.5), math.nan, math.inf), 3: (np.int32(1), "\udcff")}
    assert to_json_value(value) == {"rate": {"value": 0.5, "low": None, "high": None}, "3": [1, "\udcff"]}


def test_parse_rejects_document_of_another_format():
    content = DocumentFormat("first", 1).serialize({"key": 1})
    with pytest.raises(ValueError, match="it is not a second"):
        DocumentFormat("second", 1).parse(content, DOCUMENT_PATH)


def test_parse_accepts_older_version():
    content = DocumentFormat("example", 1).serialize({"key": "é"})
    assert DocumentFormat("example", 2).parse(content, DOCUMENT_PATH) == {"key": "é"}


def test_checkpoint_header_has_fixed_keys():
    header = CheckpointHeader(data_fingerprint="a", run_id="b", software_fingerprint="c", command="d")
    document = json.loads(CHECKPOINT_FORMAT.serialize(header))
    del document["checksum"]
    expected_body = {"data": "a", "settings": "b", "software": "c", "command": "d"}
    assert document == {"format": "foldwise journal", "version": 1} | expected_body
