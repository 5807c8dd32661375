"""The steps from text to ids, as plain data: normalizers, then splitters, then a model.

Exported graphs store these under their class and field names, so neither may change.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Union

from tfpp.tokenizers.description.unicode import Ranges

MARKER = "\u2581"  # SentencePiece's visible space
NO_ID = -1


@dataclass(frozen=True)
class Automaton:
    """A compiled pattern, which finds the match that starts at a given place. State 0 is dead."""

    # Where each run of code points of one class starts, and its class. 0x110000 stands for a byte
    # that starts no character. One more class, the last, is that of the text's edges.
    bounds: tuple[int, ...]
    classes: tuple[int, ...]
    starts: tuple[int, ...]  # the first state, by the class of the character before
    # By state, then class: twice the next state, plus 1 if a match ends before this character.
    transitions: tuple[int, ...]


@dataclass(frozen=True)
class MapChars:
    """Changes each character on its own. The three sets do not overlap."""

    sources: tuple[int, ...] = ()
    targets: tuple[str, ...] = ()
    removed: Ranges = ()
    spaced: Ranges = ()  # get a space on either side


@dataclass(frozen=True)
class NormalForm:
    """Decomposes (Hangul too), sorts marks by class, and composes if there are compositions."""

    sources: tuple[int, ...]
    targets: tuple[str, ...]
    combining: tuple[int, ...]  # code point, class, ...
    compositions: tuple[int, ...] = ()  # first, second, composed, ...


@dataclass(frozen=True)
class ReplaceText:
    old: str
    new: str


@dataclass(frozen=True)
class ReplaceRuns:
    """Replaces each run of at least `min_length` of these characters."""

    chars: Ranges
    min_length: int
    new: str


@dataclass(frozen=True)
class ReplaceRegex:
    automaton: Automaton
    new: str


@dataclass(frozen=True)
class Strip:
    chars: Ranges
    left: bool
    right: bool


@dataclass(frozen=True)
class Prepend:
    """Starts any text that is not empty with `text`."""

    text: str


@dataclass(frozen=True)
class GraphemeCharsmap:
    """SentencePiece's precompiled map as Hugging Face applies it, by grapheme clusters."""

    charsmap: bytes
    extenders: Ranges  # including spacing marks
    spacing_marks: Ranges
    prepends: Ranges
    controls: Ranges
    pictographs: Ranges
    consonants: Ranges
    linkers: Ranges


@dataclass(frozen=True)
class SentencePieceNormalizer:
    """The precompiled map by longest match, and SentencePiece's whitespace options."""

    charsmap: bytes
    protected: tuple[bytes, ...]
    add_dummy_prefix: bool
    remove_extra_whitespaces: bool
    escape_whitespaces: bool
    whitespace_as_suffix: bool


@dataclass(frozen=True)
class Moses:
    """English Moses tokenization with dash splits and XML escapes; tokens end up between spaces."""

    alphanumerics: Ranges
    letters: Ranges
    numbers: Ranges
    lower: Ranges
    spaces: Ranges
    prefixes: tuple[str, ...]  # keep a following full stop
    numeric_prefixes: tuple[str, ...]  # keep it before a digit


Normalizer = Union[
    MapChars,
    NormalForm,
    ReplaceText,
    ReplaceRuns,
    ReplaceRegex,
    Strip,
    Prepend,
    GraphemeCharsmap,
    SentencePieceNormalizer,
    Moses,
]


@dataclass(frozen=True)
class SplitChars:
    """Splits at `removed` characters, and makes a word of each `isolated` one, or of each run."""

    removed: Ranges = ()
    isolated: Ranges = ()
    keep_runs: bool = False


@dataclass(frozen=True)
class SplitPattern:
    """One of the known split patterns, with its oracle's idea of each character class."""

    name: str  # a key of components.PATTERNS
    letters: Ranges
    numbers: Ranges
    spaces: Ranges
    upper: Ranges = ()  # o200k's two classes of letters and marks
    lower: Ranges = ()


@dataclass(frozen=True)
class SplitRegex:
    """Hugging Face's Split, for any pattern."""

    automaton: Automaton
    behavior: str
    invert: bool
    on_bytes: bool = False  # the automaton's code points are bytes


@dataclass(frozen=True)
class SpellBytes:
    """Writes each byte as GPT-2's character for it, for a model that cannot take bytes."""


@dataclass(frozen=True)
class PrefixSpace:
    """Starts each word with a space, unless it has one."""


@dataclass(frozen=True)
class Metaspace:
    """Turns spaces into markers, starts words with one, and with `split` cuts before each."""

    marker: str
    prepend: str  # "always", "never", or "first": only at the start of the whole text
    split: bool


@dataclass(frozen=True)
class SplitBeforeMarker:
    """Cuts before each marker that no piece joins to the byte before it, which changes no id."""

    marker: str
    joining_bytes: bytes
    joins_markers: bool  # some piece has two markers in a row
    # False where the oracle sees a single word, and the cuts serve only the word cache.
    counts_words: bool


Splitter = Union[
    SplitChars, SplitPattern, SplitRegex, SpellBytes, PrefixSpace, Metaspace, SplitBeforeMarker
]


@dataclass(frozen=True)
class WordPiece:
    """Greedy longest match. In every model, `pieces[id]` is empty if text cannot give that id."""

    pieces: tuple[bytes, ...]
    unk_id: int  # without one, an unknown word is an error
    prefix: str
    max_word_length: int
    counts_bytes: bool = False


@dataclass(frozen=True)
class Bpe:
    """Byte-pair merges, lowest rank first and leftmost among equals."""

    # Pieces from `id_count` on can take part in merges, but are unknown if they remain.
    pieces: tuple[bytes, ...]
    id_count: int
    # Either left, right, merged, ... in order of rank,
    merges: tuple[int, ...] = ()
    # or a rank for each piece, at which any two pieces that spell it merge.
    ranks: tuple[int, ...] = ()
    byte_level: bool = False  # words start as bytes rather than characters
    end_of_word: str = ""
    whole_words: bool = False  # a word that is a piece skips merging
    merge_in_rounds: bool = False  # each occurrence of the best pair merges before any new pair
    frozen: tuple[int, ...] = ()  # pieces matched whole, which never merge
    unk_id: int = NO_ID  # without one, unknown characters are dropped
    fuse_unk: bool = False
    byte_ids: tuple[int, ...] = ()  # the fallback piece for each of the 256 bytes
    prefix: str = ""  # starts each piece but a word's first


@dataclass(frozen=True)
class Unigram:
    """The split with the best total score. Adjacent unknown characters fuse."""

    pieces: tuple[bytes, ...]
    scores: tuple[float, ...]
    unk_id: int  # without one, an unknown character is an error
    unk_score: float
    # sentencepiece keeps one float32 sum over the text; Hugging Face a float64 one for each word.
    running_float32: bool
    byte_ids: tuple[int, ...] = ()


Model = Union[WordPiece, Bpe, Unigram]
