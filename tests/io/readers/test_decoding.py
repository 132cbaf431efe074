import gzip

import pytest

from foldwise.utils.exceptions import InputError

CSV_TEXT = "año,size,city\n1,1.5,Köln\n2,2.25,São Paulo\n3,,Köln\n"
EXPECTED_ROWS = [(1, 1.5, "Köln"), (2, 2.25, "São Paulo"), (3, None, "Köln")]
WORDS_BY_ENCODING = [
    ("cp1250", ["Łódź", "Kraków", "Gdańsk", "mężczyzna"]),
    ("cp1250", ["Plzeň", "České Budějovice", "Přerov"]),
    ("cp1251", ["Москва", "Казань"]),
    ("cp1252", ["Orléans", "Besançon", "Sète"]),
    ("cp1252", ["Malmö", "Århus", "Tromsø", "Jyväskylä"]),
    ("cp1253", ["Αθήνα", "Πάτρα"]),
    ("cp1254", ["İstanbul", "Eskişehir", "Muğla"]),
    ("cp1255", ["ירושלים", "חיפה"]),
    ("cp1256", ["القاهرة", "الرياض"]),
    ("cp932", ["東京", "さいたま"]),
    ("cp949", ["서울", "부산"]),
    ("gb18030", ["北京", "上海"]),
    ("utf-8", ["£", "€"]),
]
LONG_ASCII_PREFIX = "a,b\n" + "1,x\n" * 80_000


def make_sparse_text(words):
    return "x,word\n" + "12.5,none\n" * 300 + "".join(f"1,{word}\n" for word in words)


@pytest.mark.parametrize("is_gzipped", [False, True])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_encoding_is_detected_in_small_file(load_text, encoding, is_gzipped):
    content = CSV_TEXT.encode(encoding)
    frame = load_text(gzip.compress(content) if is_gzipped else content).frame
    assert frame.columns == ["año", "size", "city"]
    assert frame.rows() == EXPECTED_ROWS


@pytest.mark.parametrize(("encoding", "words"), WORDS_BY_ENCODING)
def test_encoding_is_detected_from_column_of_words_among_numbers(load_text, encoding, words):
    cells = words * 50
    text = "x,word\n" + "".join(f"{1.37 * index:.2f},{cell}\n" for index, cell in enumerate(cells))
    assert load_text(text.encode(encoding)).get_column("word").to_list() == cells


@pytest.mark.parametrize(("encoding", "words"), [*WORDS_BY_ENCODING, ("cp1252", ["£", "€"])])
def test_encoding_is_detected_from_few_non_ascii_words(load_text, encoding, words):
    assert load_text(make_sparse_text(words).encode(encoding)).get_column("word")[300:].to_list() == words


@pytest.mark.parametrize(("encoding", "words"), [*WORDS_BY_ENCODING, ("cp775", ["Šiauliai ė"])])
def test_encoding_option_decodes_few_non_ascii_words(load_text, encoding, words):
    table = load_text(make_sparse_text(words).encode(encoding), encoding=encoding)
    assert table.get_column("word")[300:].to_list() == words
    assert table.notes == []


def test_detected_code_page_adds_note_with_encoding_option(load_text):
    (note,) = load_text(CSV_TEXT.encode("cp1252")).notes
    assert "Windows-1252" in note
    assert note.parameters == ("encoding",)


def test_pound_sign_in_prices_is_detected_as_cp1252(load_text):
    content = 'n,price\n1,"£1,200.50"\n2,£3.25\n'.encode("cp1252")
    assert load_text(content).get_column("price").to_list() == [1200.5, 3.25]


def test_utf8_is_decoded_after_long_ascii_prefix(load_text):
    assert load_text(f"{LONG_ASCII_PREFIX}2,é\n").get_column("b")[-1] == "é"


@pytest.mark.parametrize("padding_length", range(3))
def test_utf8_is_detected_when_sample_ends_within_character(load_text, padding_length):
    table = load_text("a,b" + "c" * padding_length + "\n" + f"1,{'東' * 50}\n" * 2000)
    assert table.effective_options["encoding"] == "utf-8"


@pytest.mark.parametrize("suffix", ["", "\n\n"], ids=["parsed in place", "copied"])
def test_code_page_is_detected_after_long_ascii_prefix(load_text, suffix):
    content = f"{LONG_ASCII_PREFIX}2,é\n{suffix}".encode("cp1252")
    assert load_text(content).get_column("b")[-1] == "é"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("first_line", ["", "sep=,\n"])
def test_byte_order_mark_is_ignored_with_encoding_option(load_text, encoding, first_line):
    table = load_text(f"\N{BYTE ORDER MARK}{first_line}{CSV_TEXT}".encode(encoding), encoding=encoding)
    assert table.frame.columns == ["año", "size", "city"]
    assert table.notes == []
    headerless_content = "\N{BYTE ORDER MARK}a,1\nb,2\n".encode(encoding)
    assert load_text(headerless_content, encoding=encoding, header=0).frame.rows() == [("a", 1), ("b", 2)]


def test_single_byte_encoding_option_raises_for_utf16_file(load_text):
    with pytest.raises(InputError, match="line 1: a null byte"):
        load_text(CSV_TEXT.encode("utf-16"), encoding="cp1252")
