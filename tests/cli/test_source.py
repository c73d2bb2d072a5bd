import io

import pytest

from unbraid.cli.parsing.source import Source


class Pipe(io.BytesIO):
    """Hands its bytes over `size` at a time."""

    def __init__(self, data, size):
        super().__init__(data)
        self._size = size

    def read1(self, limit):
        return super().read1(self._size)


def text_of(data, size, *, keep_crlf=False):
    return "".join(Source(Pipe(data, size), "pipe").pieces(keep_crlf=keep_crlf))


@pytest.mark.parametrize("size", [4, 5, 1000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_gives_the_encoding(encoding, size):
    text = "Zürich 東京 🌞\ufeff\n"
    assert text_of(f"\ufeff{text}".encode(encoding), size) == text


@pytest.mark.parametrize("text", ["", "a", "é", "\uff5c begins like a byte order mark", "東京 🌞"])
def test_utf8_split_inside_characters(text):
    assert text_of(text.encode(), 1) == text


def test_the_first_character_does_not_wait_for_a_second():
    pipe = Pipe(b"Hi", 1)
    assert (next(Source(pipe, "pipe").pieces(keep_crlf=False)), pipe.tell()) == ("H", 1)


def test_undecodable_bytes_are_replaced_and_noted_once(capsys):
    assert text_of(b"a\xffb\xe6\x9d", 1) == "a\ufffdb\ufffd"
    assert capsys.readouterr().err.count("not UTF-8") == 1


@pytest.mark.parametrize("size", [1, 2, 100])
def test_crlf_is_read_as_lf_wherever_it_is_cut(size, capsys):
    assert text_of(b"a\r\nb\rc\n\r\n\r", size) == "a\nb\rc\n\n\r"
    assert text_of(b"a\r\nb\rc\n\r\n\r", size, keep_crlf=True) == "a\r\nb\rc\n\r\n\r"
    assert capsys.readouterr().err.count("--keep-crlf") == 1


@pytest.mark.parametrize("size", [1, 2, 100])
def test_cr_is_read_as_lf_in_a_file_that_has_no_other_line_end(size, capsys):
    assert text_of(b"a\rb\r\rc\r", size) == "a\nb\n\nc\n"
    assert text_of(b"a\rb\r\rc\r", size, keep_crlf=True) == "a\rb\r\rc\r"
    assert capsys.readouterr().err.count("--keep-crlf") == 1


@pytest.mark.parametrize("size", [1, 2, 100])
def test_lines_end_only_at_cr_and_lf(size):
    lines = Source(Pipe("a\u2028b\x85\r\n\nc\rd\ne".encode(), size), "pipe").lines()
    assert list(lines) == ["a\u2028b\x85", "", "c", "d", "e"]
