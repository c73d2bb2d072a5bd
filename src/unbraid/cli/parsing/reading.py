"""A file or a pipe as text, piece by piece as it arrives."""

import codecs
import gzip
import io
import json
import os
import signal
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator

from unbraid.cli.terminal import warn

UNDECODABLE = "\udcff"
"""Stands for bytes that are not text. No decoder gives a lone surrogate otherwise."""

_BLOCK = 1 << 16
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)
_MARK_UNDECODABLE = "unbraid.mark"


def _mark(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return UNDECODABLE, error.end


codecs.register_error(_MARK_UNDECODABLE, _mark)


class Input:
    """The blocks of bytes in a stream, each as soon as it is there. Ctrl-C ends them."""

    def __init__(self, stream: io.BufferedIOBase, name: str) -> None:
        self._stream = stream
        self.name = name
        self.interrupted = self._waiting = False

    @property
    def size(self) -> int | None:
        """How many bytes there are; `None` for a pipe."""
        status = os.fstat(self._stream.fileno())
        return status.st_size if stat.S_ISREG(status.st_mode) else None

    @property
    def position(self) -> int:
        """How many of those have been read, before any decompression."""
        return os.lseek(self._stream.fileno(), 0, os.SEEK_CUR) if self.size else 0

    def __iter__(self) -> Iterator[bytes]:
        if self._stream.isatty():
            warn("Reading from the keyboard; Ctrl-D ends the text.")
        previous = signal.getsignal(signal.SIGINT)
        if previous is signal.default_int_handler:  # A shell may have told a background job to ignore it.
            signal.signal(signal.SIGINT, self._on_interrupt)
        try:
            while block := self._read():
                yield block
        finally:
            signal.signal(signal.SIGINT, previous)

    def _read(self) -> bytes:
        try:
            self._waiting = True
            return b"" if self.interrupted else self._stream.read1(_BLOCK)
        except KeyboardInterrupt:
            return b""
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{self.name} cannot be decompressed: {error}") from None
        finally:
            self._waiting = False

    def _on_interrupt(self, number: int, frame: object) -> None:
        """A parser that is stopped in the middle of a block cannot be finished, so only a second Ctrl-C does that."""
        at_once, self.interrupted = self._waiting or self.interrupted, True
        if at_once:
            raise KeyboardInterrupt


def decoded(blocks: Iterable[bytes]) -> Iterator[str]:
    """Text from UTF-8, UTF-16 or UTF-32, without its byte order mark. A block may end inside a character."""
    rest, head = iter(blocks), b""
    for block in rest:
        head += block
        if not any(mark != head and mark.startswith(head) for mark in _BYTE_ORDER_MARKS):
            break
    decode = codecs.getincrementaldecoder(json.detect_encoding(head))(_MARK_UNDECODABLE).decode
    yield decode(head)
    yield from map(decode, rest)
    yield decode(b"", True)


def with_replacements(pieces: Iterable[str], note: Callable[[str], None]) -> Iterator[str]:
    """Put U+FFFD for undecodable bytes. They are no error, because a model can be cut in the middle of a character."""
    noted = False
    for piece in pieces:
        if UNDECODABLE in piece and not noted:
            noted = True
            note("bytes that are not UTF-8 were read as U+FFFD; if the file has another encoding, save it as UTF-8")
        yield piece.replace(UNDECODABLE, "\ufffd")


def without_saved_crlf(pieces: Iterable[str], note: Callable[[str], None]) -> Iterator[str]:
    """Undo the line ends of a text saved on Windows.

    An editor changes every line end, so the first one decides. After a plain LF, a CRLF is the model's own and stays.
    """
    rest, held, saved_with_crlf = iter(pieces), "", False
    for piece in rest:
        text = held + piece
        if not saved_with_crlf and (line_end := text.find("\n")) >= 0:
            if not text.endswith("\r", 0, line_end):
                yield text
                yield from rest
                return
            saved_with_crlf = True
            note("CRLF line ends were read as LF; --keep-crlf keeps them")
        held = "\r" if text.endswith("\r") else ""
        yield text.removesuffix("\r").replace("\r\n", "\n")
    yield held


def lines(pieces: Iterable[str]) -> Iterator[str]:
    """The lines of a text, without their ends, which may be LF, CRLF or CR."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    started: list[str] = []
    for piece in pieces:
        *ended, last = newlines.decode(piece).split("\n")
        for end in ended:
            yield "".join([*started, end])
            started.clear()
        started.append(last)
    if any(started):
        yield "".join(started)
