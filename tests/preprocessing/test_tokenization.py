from dataclasses import replace

import polars as pl
import pytest

from foldwise.io import load_table
from foldwise.preprocessing.features import Schema
from foldwise.preprocessing.tokenization import remove_word, tokenize_text


@pytest.mark.parametrize(
    ("text", "expected_words"),
    [
        ("Späť, LATE late 2015!", ["späť", "late", "2015"]),
        ("great👍🏽❤️🇫🇷", ["great", "👍", "❤", "🇫🇷"]),
        ("不好吃", ["不", "好", "吃", "不好", "好吃"]),
        ("ดีมาก ok", ["ok", "ดีม", "มา", "าก"]),
        ("बहुत अच्छा", ["बहुत", "अच्छा"]),
    ],
)
def test_tokenize_text_returns_words_that_remove_word_removes(text, expected_words):
    texts = pl.Series([text, None])
    assert tokenize_text(texts).to_list() == [expected_words, None]
    for word in expected_words:
        assert word not in tokenize_text(remove_word(word, texts))[0]


def test_schema_of_earlier_release_keeps_its_tokenizer():
    table = load_table(pl.DataFrame({"text": [f"ดีมาก ok {index}" for index in range(30)]}))
    schema = Schema.from_table(table, ["text"], ["text"])
    assert schema.extract_features(table).word_ids[0, 0].tolist() == [1, 2, 3, 4]
    old_schema = replace(schema, input_columns=(table.columns["text"],), vocabularies=(("text", ("ดีมาก", "มา")),))
    assert old_schema.extract_features(table).word_ids[0, 0].tolist() == [1]
