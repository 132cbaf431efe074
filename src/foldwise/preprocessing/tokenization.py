"""Splitting text into words, and testing whether enough of them recur. `inspect` imports this, so it needs no SciPy."""

import polars as pl

from foldwise.io.parsing.categories import (
    CJK_CHARACTERS,
    EMOJI_CHARACTERS,
    SOUTHEAST_ASIAN_CHARACTERS,
    are_mostly_phrases,
)

# A model stores the version with which it was trained. Version 1 has neither emoji nor character bigrams.
TOKENIZER_VERSION = 2
MAX_WORDS_PER_ROW = 200

_UNSEGMENTED_CHARACTERS = CJK_CHARACTERS + SOUTHEAST_ASIAN_CHARACTERS
_CJK_TOKEN_PATTERN = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_TOKEN_PATTERN_BY_VERSION = {
    1: rf"{_CJK_TOKEN_PATTERN}|[\w&&[^\p{{Han}}\p{{Hiragana}}\p{{Katakana}}]]+",
    2: (
        rf"{_CJK_TOKEN_PATTERN}|\p{{Regional_Indicator}}{{2}}|[{EMOJI_CHARACTERS}]"
        rf"|[\w--[{_UNSEGMENTED_CHARACTERS}{EMOJI_CHARACTERS}\p{{Variation_Selector}}\p{{Join_Control}}]]+"
    ),
}
# A letter with its vowel signs and tone marks, in a script that is written without spaces.
_CLUSTER_PATTERN = rf"[{_UNSEGMENTED_CHARACTERS}--\pM]\pM*"

# A word is frequent if it occurs in at least `MIN_FREQUENT_WORD_ROWS` rows, and in less than `MAX_DOCUMENT_FRACTION` of
# them. A column is usable if it has `MIN_FREQUENT_WORDS` frequent words, whose occurrences add up to
# `MIN_FREQUENT_WORD_COVERAGE` per row.
MIN_FREQUENT_WORD_ROWS = 5
MAX_DOCUMENT_FRACTION = 0.95
MIN_FREQUENT_WORDS = 3
MIN_FREQUENT_WORD_COVERAGE = 0.1
SCREENING_SAMPLE_SIZE = 20_000  # In rows.
SCREENING_CHARACTER_BUDGET = 2_000_000  # Longer texts are screened on fewer rows.


def tokenize_text(texts: pl.Series, version: int = TOKENIZER_VERSION) -> pl.Series:
    """Return a list of the distinct, normalized words of each row.

    Each emoji is a word. Scripts without spaces have no word boundaries, so every pair of adjacent letters is a word,
    as in Lucene's CJK analyzer, and so is each Chinese or Japanese character.
    """
    texts = texts.cast(pl.String).str.normalize("NFKC").str.to_lowercase()
    tokens = texts.str.extract_all(_TOKEN_PATTERN_BY_VERSION[version])
    if version > 1 and texts.str.contains(_CLUSTER_PATTERN).any():
        tokens = tokens.list.concat(_extract_bigrams(texts))
    return tokens.list.unique(maintain_order=True).list.head(MAX_WORDS_PER_ROW).alias("word")


def count_words(texts: pl.Series) -> pl.DataFrame:
    """Return the document frequency of each word, in the columns "word" and "count"."""
    return tokenize_text(texts).explode().drop_nulls().value_counts()


def has_frequent_words(texts: pl.Series) -> bool:
    """Return whether a text column has enough recurring words to learn from.

    A column of names or identifiers that differ in nearly every row does not qualify.
    """
    sample = texts.drop_nulls()
    sample = sample.gather_every(1 + len(sample) // SCREENING_SAMPLE_SIZE).cast(pl.String)
    sample = sample.gather_every(1 + int(sample.str.len_chars().sum()) // SCREENING_CHARACTER_BUDGET)
    row_count = len(sample)
    if not row_count:
        return False
    if not are_mostly_phrases(sample) and sample.n_unique() > (1 - MIN_FREQUENT_WORD_COVERAGE / 2) * row_count:
        return False
    frequencies = count_words(sample)["count"]
    is_frequent = (frequencies >= MIN_FREQUENT_WORD_ROWS) & (frequencies < MAX_DOCUMENT_FRACTION * row_count)
    frequencies = frequencies.filter(is_frequent)
    return len(frequencies) >= MIN_FREQUENT_WORDS and int(frequencies.sum()) >= MIN_FREQUENT_WORD_COVERAGE * row_count


def remove_word(word: str, texts: pl.Series) -> pl.Series:
    """Return `texts` without the occurrences of one result of `tokenize_text`."""
    has_boundaries = pl.Series([word]).str.contains(rf"^[\w--[{_UNSEGMENTED_CHARACTERS}]]+$").item()
    boundary = r"\b" if has_boundaries else ""
    return texts.str.normalize("NFKC").str.replace_all(f"(?i){boundary}{pl.escape_regex(word)}{boundary}", " ")


def _extract_bigrams(texts: pl.Series) -> pl.Series:
    """Return each row's pairs of adjacent letters in scripts without spaces."""
    # Matches cannot overlap, so each letter is written twice: "abc" becomes "a ab bc c".
    doubled_texts = texts.str.replace_all(f"({_CLUSTER_PATTERN})", "${1} ${1}")
    return doubled_texts.str.extract_all(_CLUSTER_PATTERN * 2)
