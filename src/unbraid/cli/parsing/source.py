"""A file or a pipe as text, piece by piece as it arrives. Ctrl-C ends the text, and sets `interrupted`."""

import codecs
import gzip
import io
import json
import os
import re
import signal
import stat
import zlib
from collections.abc import Iterator
from itertools import chain

from unbraid.cli.terminal import warn

_BLOCK = 1 << 16
_LINE_END = re.compile("\r\n?|\n")


class Source:
    def __init__(self, stream: io.BufferedIOBase, name: str) -> None:
        self._stream = stream
        self._noted: set[str] = set()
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

    def pieces(self, *, keep_crlf: bool) -> Iterator[str]:
        """One output. Bytes that do not decode are no error, because a token limit can cut a character in half."""
        has_lf = False
        for piece in self._decoded("replace"):
            if "\ufffd" in piece:
                self._note("U+FFFD stands for bytes that are not UTF-8; save a file of another encoding as UTF-8")
            # Once an LF has shown how lines end, a lone CR is the model's, as in a progress bar.
            head, lf, rest = piece.replace("\r\n", "\n").partition("\n")
            with_lf = (head if has_lf else head.replace("\r", "\n")) + lf + rest
            has_lf = has_lf or bool(lf)
            if with_lf != piece and not keep_crlf:
                self._note("CRLF or CR line ends were read as LF; --keep-crlf keeps them")
                piece = with_lf
            yield piece

    def lines(self) -> Iterator[str]:
        """A log's lines, which end at LF, CRLF or CR. Bytes that do not decode become lone surrogates."""
        started: list[str] = []
        for piece in self._decoded("surrogateescape"):
            *ended, last = _LINE_END.split(piece)
            for end in ended:
                yield "".join([*started, end])
                started.clear()
            started.append(last)
        if any(started):
            yield "".join(started)

    def _decoded(self, errors: str) -> Iterator[str]:
        """As `io.TextIOWrapper` reads, which cannot hand over what has come so far. No piece ends inside a CRLF."""
        blocks = self._blocks()
        first = next(blocks, b"")
        characters = codecs.getincrementaldecoder(json.detect_encoding(first))(errors)
        decode = io.IncrementalNewlineDecoder(characters, translate=False).decode
        yield from map(decode, chain([first], blocks))
        yield decode(b"", final=True)

    def _note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            warn(f"{self.name}: {text}")

    def _blocks(self) -> Iterator[bytes]:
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
