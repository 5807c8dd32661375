"""The steps from text to ids, as plain data: normalizers, then splitters, then a model.

Normalizers rewrite the text, splitters cut it into words, and the model turns each word into ids. A
*piece* is the text of a token as the model matches it. A *marker* is the character that
SentencePiece writes in place of a space.

Exported graphs store the steps under their class and field names, so neither may change.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Union

from tfpp.tokenizers.description.unicode import Ranges

MARKER = "\u2581"  # SentencePiece's visible space
NO_ID = -1


@dataclass(frozen=True)
class Automaton:
    """A compiled pattern, which finds the match that starts at a given position.

    Characters that the pattern does not tell apart form a class. One more class, the last, stands
    for the edges of the text. State 0 means that no further match is possible.

    Attributes:
        bounds: The code point at which each run of one class starts. 0x110000 stands for a byte
            that starts no character.
        classes: The class of each run.
        starts: The first state, by the class of the character before the position.
        transitions: By state and then by class, twice the next state, plus 1 if a match ends before
            this character.
    """

    bounds: tuple[int, ...]
    classes: tuple[int, ...]
    starts: tuple[int, ...]
    transitions: tuple[int, ...]


@dataclass(frozen=True)
class MapChars:
    """Changes each character on its own. The three sets do not overlap."""

    sources: tuple[int, ...] = ()  # code points
    targets: tuple[str, ...] = ()  # what each of them becomes
    removed: Ranges = ()
    spaced: Ranges = ()  # get a space on either side


@dataclass(frozen=True)
class NormalForm:
    """A Unicode normal form, such as NFC.

    It decomposes each of `sources`, and Hangul too, and sorts the marks by their combining class.
    Then it composes, if there are any `compositions`.
    """

    sources: tuple[int, ...]
    targets: tuple[str, ...]
    combining: tuple[int, ...]  # code point, class, ...
    compositions: tuple[int, ...] = ()  # first, second, composed, ...


@dataclass(frozen=True)
class ReplaceText:
    """Replaces each occurrence of `old` with `new`."""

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
    """Replaces each match of a pattern with `new`."""

    automaton: Automaton
    new: str


@dataclass(frozen=True)
class Strip:
    """Removes these characters from the start of the text, from its end, or from both."""

    chars: Ranges
    left: bool
    right: bool


@dataclass(frozen=True)
class Prepend:
    """Starts any text that is not empty with `text`."""

    text: str


@dataclass(frozen=True)
class GraphemeCharsmap:
    """SentencePiece's precompiled map of characters, as Hugging Face applies it.

    That is one grapheme cluster at a time. The other fields are the classes that define clusters.
    """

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
    """sentencepiece's own normalizer: its map by longest match, and its whitespace options."""

    charsmap: bytes
    protected: tuple[bytes, ...]  # user-defined pieces, which the map leaves alone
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
    """One of the well-known split patterns, with the reference's own character classes."""

    name: str  # a key of common_steps.PATTERNS
    letters: Ranges
    numbers: Ranges
    spaces: Ranges
    upper: Ranges = ()  # o200k's two classes of letters and marks
    lower: Ranges = ()


@dataclass(frozen=True)
class SplitRegex:
    """Hugging Face's Split, for any pattern."""

    automaton: Automaton
    behavior: str  # what becomes of a match, such as "Removed" or "Isolated"
    invert: bool  # the text between the matches is treated as the matches would be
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
    joining_bytes: bytes  # some piece has each of these before a marker
    joins_markers: bool  # some piece has two markers in a row
    # Whether the cuts count in word ids. They do not where the reference sees a single word.
    counts_words: bool


Splitter = Union[
    SplitChars, SplitPattern, SplitRegex, SpellBytes, PrefixSpace, Metaspace, SplitBeforeMarker
]


@dataclass(frozen=True)
class WordPiece:
    """Takes the longest piece that fits, from left to right. If none fits, the word is unknown.

    In this and the other models, `pieces[id]` is empty for an id that no text can give.
    """

    pieces: tuple[bytes, ...]
    unk_id: int  # without one, an unknown word is an error
    prefix: str  # starts each piece but a word's first, as "##" does
    max_word_length: int  # a longer word is unknown
    counts_bytes: bool = False  # that length is in bytes rather than characters


@dataclass(frozen=True)
class Bpe:
    """Merges neighbouring pieces, the lowest rank first, and the leftmost among equals.

    Attributes:
        pieces: The text of each piece.
        id_count: Pieces from this number on take part in merges, but are unknown if they remain.
        merges: The left, the right and the merged piece of each merge, flat and in order of rank.
        ranks: In place of `merges`, a rank for each piece, at which any two that spell it merge.
        byte_level: Whether a word starts as its bytes rather than its characters.
        end_of_word: A suffix on the last piece of each word, such as "</w>".
        whole_words: Whether a word that is itself a piece skips merging.
        merge_in_rounds: Whether every occurrence of the best pair merges before any new pair.
        frozen: The pieces that are matched whole, and never merge.
        unk_id: The id for an unknown character. Without one, such characters are dropped.
        fuse_unk: Whether neighbouring unknown characters give one token.
        byte_ids: The piece for each of the 256 bytes, if unknown characters fall back to bytes.
        prefix: What starts each piece but a word's first.
    """

    pieces: tuple[bytes, ...]
    id_count: int
    merges: tuple[int, ...] = ()
    ranks: tuple[int, ...] = ()
    byte_level: bool = False
    end_of_word: str = ""
    whole_words: bool = False
    merge_in_rounds: bool = False
    frozen: tuple[int, ...] = ()
    unk_id: int = NO_ID
    fuse_unk: bool = False
    byte_ids: tuple[int, ...] = ()
    prefix: str = ""


@dataclass(frozen=True)
class Unigram:
    """Takes the split with the best total score. Neighbouring unknown characters give one token."""

    pieces: tuple[bytes, ...]
    scores: tuple[float, ...]
    unk_id: int  # without one, an unknown character is an error
    unk_score: float
    # sentencepiece keeps one float32 sum over the text; Hugging Face a float64 one for each word.
    running_float32: bool
    byte_ids: tuple[int, ...] = ()  # as in Bpe


Model = Union[WordPiece, Bpe, Unigram]
