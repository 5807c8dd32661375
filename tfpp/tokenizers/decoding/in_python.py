"""Decodes ids in Python, where a call takes microseconds and the graph's takes milliseconds."""

from __future__ import annotations

import itertools
import re

from tfpp.tokenizers.decoding.detokenizer import find_eos, unassigned_ids, unknown_id_error
from tfpp.tokenizers.decoding.spelling import Pieces, make_spelling
from tfpp.tokenizers.description.description import Description
from tfpp.tokenizers.description.moses import import_sacremoses

_REPLACEMENT = "\ufffd".encode()


class PythonDecoder:
    """Gives what `Detokenizer` gives, read as UTF-8 with errors replaced."""

    def __init__(self, description: Description, name: str, *, skip_special: bool) -> None:
        self._spelling = spelling = make_spelling(description, skip_special=skip_special)
        self._name, self._size = name, len(description.tokens)
        self._unassigned = frozenset(unassigned_ids(description))
        self._eos, self._eos_may_start = find_eos(description)
        self._rewrites = [(_compile_re2(pattern), new) for pattern, new in spelling.rewrites]
        self._moses = import_sacremoses().MosesDetokenizer() if spelling.moses else None

    def __call__(self, ids: list[int], *, stop_at_eos: bool) -> str:
        spelling, start = self._spelling, int(self._eos_may_start)
        if stop_at_eos and self._eos is not None and self._eos in ids[start:]:
            ids = ids[: ids.index(self._eos, start)]
        for id_ in ids:
            if not 0 <= id_ < self._size or id_ in self._unassigned:
                raise unknown_id_error(self._name, self._size, id_)
        ids = [id_ for id_ in ids if id_ not in spelling.skipped]
        pieces = [_piece(spelling.pieces, id_) for id_ in ids]
        if spelling.first_pieces:
            for index, id_ in enumerate(ids):
                pieces[index] = _piece(spelling.first_pieces, id_)
                if id_ not in spelling.blank:
                    break
        elif spelling.last_pieces and ids:
            pieces[-1] = _piece(spelling.last_pieces, ids[-1])
        if not spelling.byte_of_id.keys().isdisjoint(ids):
            runs = itertools.groupby(zip(ids, pieces), lambda pair: pair[0] in spelling.byte_of_id)
            pieces = [
                self._replace_bad_bytes(b"".join(piece for _, piece in run)) for _, run in runs
            ]
        text = b"".join(pieces).decode(errors="replace")
        for pattern, new in self._rewrites:
            text = pattern.sub(new, text)
        return self._moses.detokenize(text.split()) if self._moses else text

    def _replace_bad_bytes(self, run: bytes) -> bytes:
        text, bad_bytes = re.subn("[\udc80-\udcff]", "\ufffd", run.decode(errors="surrogateescape"))
        is_spoilt = bad_bytes and self._spelling.bad_byte_spoils_run
        return _REPLACEMENT * len(run) if is_spoilt else text.encode()


def _piece(pieces: Pieces, id_: int) -> bytes:
    piece = pieces[id_]
    return piece.encode() if isinstance(piece, str) else piece


def _compile_re2(pattern: str) -> re.Pattern[str]:
    """Compiles an RE2 pattern for Python, which spells code points and the end differently."""
    pattern = re.sub(r"\\x\{(\w+)\}", lambda match: rf"\U{int(match[1], 16):08x}", pattern)
    # A run that fails to reach the end must not be tried again from each of its characters.
    pattern = re.sub(r"(\[[^\]]*\])\+\$", r"(?<!\1)\1+$", pattern)
    return re.compile(re.sub(r"(?<!\\)\$", r"\\Z", pattern))
