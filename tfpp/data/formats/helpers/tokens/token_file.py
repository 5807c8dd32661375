"""One file of token ids: any range of its tokens, and where its documents start."""

from __future__ import annotations

import math

import numpy as np

from tfpp.data.files import systems
from tfpp.data.files.file import File
from tfpp.data.formats.helpers.tokens.documents import DocumentStarts
from tfpp.data.formats.helpers.tokens.headers import TokenHeader
from tfpp.data.formats.options import ReadOptions
from tfpp_registry import ConfigError

_SAMPLE_TOKENS = 2**12
_LEAST_SAMPLE_TOKENS = 32
# No vocabulary is this large, while two ids that are read as one nearly always are.
_IMPLAUSIBLE_ID = 2**22
_FIRST_SEARCHED_TOKENS = 2**12
_MOST_SEARCHED_TOKENS = 2**22


class TokenFile:
    """Checks a file against its header and the options, and reads it.

    Args:
        file: The file with the ids.
        header: What its header or index says, or None if it has neither.
        options: The source's options.

    Attributes:
        dtype: The type of the stored ids.
        tokens: The number of tokens.
        eos: The id that ends a document, or None if `starts` says where the documents are.
        starts: Where the documents start, or None if they must be found by `eos`.
    """

    def __init__(self, file: File, header: TokenHeader | None, options: ReadOptions) -> None:
        self.file, self._vocabulary_size = file, options.vocabulary_size
        self._header = header or _assume_header(file, options.dtype)
        self.dtype, self.tokens = self._header.dtype, self._header.tokens
        if options.dtype and np.dtype(options.dtype).name != self.dtype.name:
            raise ConfigError(
                f"{file.label} says that it holds {self.dtype.name}, not {options.dtype}. Leave "
                "dtype out."
            )
        if file.size != (expected := self._header.offset + self.tokens * self.dtype.itemsize):
            cause = "It is cut short" if (file.size or 0) < expected else "They do not match"
            origin = "index" if self._header.index_file else "header"
            raise ConfigError(
                f"{file.label} has {file.size:,} bytes, but its {origin} lists {self.tokens:,} "
                f"tokens of {self.dtype.name}, which need {expected:,}. {cause}."
            )
        has_mask = file.path.endswith(".ds") and systems.status(f"{file.path}.loss")
        self._loss_mask = File(f"{file.path}.loss") if has_mask else None
        if header is None:
            self._check_dtype_is_plausible()
        self.eos, self.starts = self._choose_documents(options)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Returns a range of the tokens as int32s, or fails if one is not a valid id."""
        tokens = self.read_unchecked(start, stop)
        if not self.are_valid_ids(tokens):
            size = self._vocabulary_size
            bad = int(np.argmax((tokens < 0) | (tokens.astype(np.uint64) >= (size or 2**31))))
            ids = f"one of the model's {size:,} ids" if size else "a token id"
            cause = f"{tokens[bad]} is not {ids}. The dtype or the model may be wrong."
            raise self.file.error(start + bad + 1, cause, "token")
        return tokens.astype(np.int32)

    def read_unchecked(self, start: int, stop: int) -> np.ndarray:
        """Returns a range of the tokens as they are stored."""
        # datatrove's mask has a byte for each token, and is usually all ones.
        if self._loss_mask and (at := self._loss_mask.read(start, stop - start).find(0)) >= 0:
            raise self._loss_mask.error(
                start + at + 1,
                "the mask leaves this token out of the loss, which token files cannot pass on. To "
                "train on every token, move the .loss files away.",
                "token",
            )
        size = self.dtype.itemsize
        data = self.file.read(self._header.offset + start * size, (stop - start) * size)
        return np.frombuffer(data, self.dtype)

    def are_valid_ids(self, tokens: np.ndarray) -> bool:
        """Whether no token is negative, or beyond the model's vocabulary."""
        limit = self._vocabulary_size or 2**31
        return int(tokens.min(initial=0)) >= 0 and int(tokens.max(initial=0)) < limit

    def find_document_end(self, place: int, stop: int | None = None) -> int:
        """Returns the place after the first EOS from `place` on, or else `stop` or the end."""
        stop, step = self.tokens if stop is None else stop, _FIRST_SEARCHED_TOKENS
        while place < stop:
            is_eos = self.read(place, min(place + step, stop)) == self.eos
            if is_eos.any():
                return place + int(is_eos.argmax()) + 1
            place, step = place + step, min(4 * step, _MOST_SEARCHED_TOKENS)
        return stop

    def find_document_start(self, document: int) -> int:
        """Returns a document's first token, or the file's end. Without an index it takes a pass."""
        if self.starts is not None:
            return self.starts.entries(document, document + 1)[0]
        if document == 0:
            return 0
        for place in range(0, self.tokens, _MOST_SEARCHED_TOKENS):
            tokens = self.read(place, min(place + _MOST_SEARCHED_TOKENS, self.tokens))
            ends = np.flatnonzero(tokens == self.eos)
            if document <= len(ends):
                return place + int(ends[document - 1]) + 1
            document -= len(ends)
        return self.tokens

    def check_unchanged(self) -> None:
        """Fails if the file or its index has changed since it was opened."""
        for file in filter(None, (self.file, self._header.index_file)):
            file.check_unchanged()

    def _choose_documents(self, options: ReadOptions) -> tuple[int | None, DocumentStarts | None]:
        """Returns `eos` and `starts`. The option eos comes first, then an index, then the model."""
        if options.eos is False:
            whole = np.array([0, self.tokens])
            return None, DocumentStarts(int(self.tokens > 0), lambda first, stop: whole[first:stop])
        if options.eos is None and self._header.starts is not None:
            return None, self._header.starts
        eos = options.model_eos if options.eos is None else options.eos
        if eos is None:
            raise ConfigError(
                f"{self.file.label} does not say where its documents end. Give the id that ends "
                "one as eos=, or name a model= that has an EOS. If there is none, set eos=False."
            )
        return eos, None

    def _check_dtype_is_plausible(self) -> None:
        """Ids that are read with a wrong dtype are still numbers, but have telltale patterns."""
        sample = self.read_unchecked(0, min(self.tokens, _SAMPLE_TOKENS))
        wrong = f"{self.file.label} does not look like {self.dtype.name}"
        if len(sample) and int(sample.max()) >= _IMPLAUSIBLE_ID:
            raise ConfigError(
                f"{wrong}: it would hold the id {sample.max():,}. Try a narrower dtype, such as "
                "uint16."
            )
        # Read in halves, wider ids have a high half that is always zero or very small.
        if len(sample) >= _LEAST_SAMPLE_TOKENS:
            low, high = (int(np.abs(sample[first::2]).max()) for first in (0, 1))
            if 256 * high < low and high < 16 and len(np.unique(sample[::2])) > 1:
                raise ConfigError(
                    f"{wrong}: every second id is {high} or less. Try a wider dtype, such as "
                    f"uint{16 * self.dtype.itemsize}."
                )
        if self.dtype.itemsize == 1 and _are_bytes_of_wider_ids(sample):
            raise ConfigError(
                f"{wrong}: its bytes alternate between large and small values, as those of wider "
                "ids do. Try a wider dtype, such as uint16. If the ids really are bytes, store "
                "them with numpy.save, which records their dtype."
            )


def _are_bytes_of_wider_ids(sample: np.ndarray) -> bool:
    """Whether the last byte of each 2 or 4 tends to be smaller than the first.

    That holds for little-endian ids of any real vocabulary, whereas the value of a one-byte id does
    not depend on its offset. This is a one-sided Kolmogorov-Smirnov test of the two sets of bytes.
    """
    # UTF-8 in a script such as Cyrillic alternates too. The sample may end inside a character.
    if "\ufffd" not in sample.tobytes().decode(errors="replace")[:-1] and sample.all():
        return False
    for width in (2, 4):
        count = len(sample) // width
        groups = sample[: count * width].reshape(count, width)
        first, last = (np.bincount(groups[:, i], minlength=256).cumsum() for i in (0, -1))
        # By chance, the second bound is passed less than once in 10 million files.
        if (last - first).max() > max(0.15 * count, 4.2 * math.sqrt(count)):
            return True
    return False


def _assume_header(file: File, dtype: str | None) -> TokenHeader:
    if dtype is None:
        raise ConfigError(
            f"{file.label} does not say what type its ids have. Set dtype='uint16' or 'uint32', "
            "as in the program that wrote it."
        )
    tokens, extra_bytes = divmod(file.size or 0, np.dtype(dtype).itemsize)
    if extra_bytes:
        raise ConfigError(
            f"{file.label} has {file.size:,} bytes, which is no whole number of {dtype} ids. It is "
            "cut short, or has another dtype."
        )
    return TokenHeader(np.dtype(dtype), tokens)
