import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unbraid.cli.parsing.reading import UNDECODABLE, decoded, lines, with_replacements, without_saved_crlf

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def cut(whole, size):
    return [whole[start : start + size] for start in range(0, len(whole), size)]


@pytest.mark.parametrize("size", [1, 2, 3, 5, 1000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_gives_the_encoding_however_the_bytes_arrive(encoding, size):
    text = "Zürich 東京 🌞\ufeff\n"
    assert "".join(decoded(cut(f"\ufeff{text}".encode(encoding), size))) == text


@pytest.mark.parametrize("text", ["", "a", "é", "\uff5c begins like a byte order mark", "東京 🌞"])
def test_utf8_split_inside_characters(text):
    assert "".join(decoded(cut(text.encode(), 1))) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark(encoding):
    assert "".join(decoded(["<think>東京".encode(encoding)])) == "<think>東京"


def test_the_first_character_does_not_wait_for_a_second():
    def blocks():
        yield b"H"
        raise AssertionError("read too far")

    assert next(decoded(blocks())) == "H"


@pytest.mark.parametrize("data", [b"ab\xe6\x9d", b"ab\xff", codecs.BOM_UTF16_LE + b"a\0b\0c"])
def test_undecodable_bytes_are_marked(data):
    assert "".join(decoded(cut(data, 1))) == "ab" + UNDECODABLE


def test_replacements_are_noted_once():
    notes = []
    assert "".join(with_replacements(decoded([b"a\xff", b"b\xfe"]), notes.append)) == "a\ufffdb\ufffd"
    assert len(notes) == 1


@quick
@given(st.text("a\r\n", max_size=12), st.integers(1, 4))
def test_the_first_line_end_decides_about_crlf(text, size):
    notes = []
    saved_with_crlf = "\n" in text and text.split("\n")[0].endswith("\r")
    read = "".join(without_saved_crlf(cut(text, size), notes.append))
    assert read == (text.replace("\r\n", "\n") if saved_with_crlf else text)
    assert len(notes) == saved_with_crlf


@pytest.mark.parametrize("size", [1, 2, 100])
def test_lines_end_only_at_cr_and_lf(size):
    assert list(lines(cut("a\u2028b\x85\r\n\nc\rd\ne", size))) == ["a\u2028b\x85", "", "c", "d", "e"]
