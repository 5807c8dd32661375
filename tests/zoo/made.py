"""Tokenizer files that the tests train or convert, with the oracles' own tools."""

import base64
import functools
import itertools
import json
import pathlib
import tempfile
from pydoc_data.topics import topics

import sentencepiece
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from tests.zoo import oracles

_FOLDER = tempfile.TemporaryDirectory()
_NUMBERS = itertools.count()
_OTHER_SCRIPTS = "Größe naïve café — Москва и море, 東京の天気, नमस्ते दुनिया, 한국어 😀 12345 it's"
_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@functools.cache
def training_lines():
    """Python's built-in help text, which every installation has, and some other scripts."""
    lines = [line for line in "".join(topics.values()).splitlines() if line.strip()]
    return lines[:3000] + [_OTHER_SCRIPTS] * 20


def _write(name, content):
    path = pathlib.Path(_FOLDER.name, str(next(_NUMBERS)), name)
    path.parent.mkdir()
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def small_sentencepiece(line_count=None, **options):
    prefix = _write("small", "")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(training_lines()[-(line_count or 0) :]),
        model_prefix=prefix,
        vocab_size=900,
        minloglevel=2,
        num_threads=1,
        **options,
    )
    return prefix + ".model"


@functools.cache
def small_sentencepiece_bpe():
    return small_sentencepiece(
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
    )


@functools.cache
def small_sentencepiece_bpe_with_unknowns():
    return small_sentencepiece(
        model_type="bpe", user_defined_symbols=["<b>", "ﬁn", "of▁the"], control_symbols=["<sep>"]
    )


@functools.cache
def small_unigram():
    return small_sentencepiece(
        byte_fallback=True,
        add_dummy_prefix=False,
        normalization_rule_name="nmt_nfkc_cf",
        user_defined_symbols=["<B>", "ing"],
    )


@functools.cache
def small_suffix_unigram():
    # Training is slow without words to split at, so this one gets fewer lines.
    return small_sentencepiece(600, treat_whitespace_as_suffix=True, split_by_whitespace=False)


def _train_bpe(pre_tokenizer, lines, **options):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(vocab_size=1200, show_progress=False, **options)
    tokenizer.train_from_iterator(lines, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def _train_byte_level(**options):
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
    lines = ["\n".join(training_lines())]
    return _train_bpe(splitter, lines, initial_alphabet=splitter.alphabet(), **options)


@functools.cache
def _char_of_byte():
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    return bytes_to_unicode()


@functools.cache
def small_ranks():
    byte_of = {char: byte for byte, char in _char_of_byte().items()}
    lines = [
        f"{base64.b64encode(bytes(map(byte_of.get, token))).decode()} {rank}\n"
        for token, rank in _train_byte_level()[0].items()
    ]
    return _write("small.tiktoken", "".join(lines))


def _write_pair(tokens, merge_lines):
    vocabulary = {token: id_ for id_, token in enumerate(dict.fromkeys(tokens))}
    return _write("vocab.json", json.dumps(vocabulary)), _write("merges.txt", "".join(merge_lines))


@functools.cache
def small_clip():
    splitter = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    _, merges = _train_bpe(splitter, map(str.lower, training_lines()), end_of_word_suffix="</w>")
    alphabet = list(_char_of_byte().values())
    tokens = [*alphabet, *(char + "</w>" for char in alphabet), *map("".join, merges)]
    lines = ["#version: 0.2\n", *(f"{left} {right}\n" for left, right in merges)]
    return _write_pair([*tokens, "<|startoftext|>", "<|endoftext|>"], lines)


@functools.cache
def small_biogpt():
    from sacremoses import MosesTokenizer

    text = " ".join(training_lines()[-1500:])
    words = MosesTokenizer().tokenize(text, aggressive_dash_splits=True)
    vocab, merges = _train_bpe(pre_tokenizers.WhitespaceSplit(), words, end_of_word_suffix="</w>")
    # As in fairseq's dictionaries, some pieces that merges pass through have no id.
    kept = [token for index, token in enumerate(sorted(vocab)) if index % 20 or len(token) == 1]
    lines = [f"{left} {right} 1\n" for left, right in merges]
    return _write_pair(["<s>", "<pad>", "</s>", "<unk>", *kept], lines)


def clip_json(path, merges):
    return _write("tokenizer.json", oracles.Clip(path, merges).backend.to_str())


def _merges_of(ranks):
    """Every way to spell each token as two others, best token first."""
    return [
        (token[:cut], token[cut:])
        for token in sorted(ranks, key=ranks.get)
        for cut in range(1, len(token))
        if token[:cut] in ranks and token[cut:] in ranks
    ]


def llama_json(path, legacy):
    """Llama 2 marks spaces in its normalizer (`legacy`), and Mistral in its pre-tokenizer."""
    model = sentencepiece.SentencePieceProcessor(path)
    vocab = {model.id_to_piece(id_): id_ for id_ in range(len(model))}
    ranks = {piece: -model.get_score(id_) for piece, id_ in vocab.items()}
    tokenizer = Tokenizer(
        models.BPE(vocab, _merges_of(ranks), unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    if legacy:
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    tokenizer.add_special_tokens(["<unk>", "<s>", AddedToken("</s>", normalized=legacy)])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A <s>:1 $B:1", special_tokens=[("<s>", 1)]
    )
    return _write("tokenizer.json", tokenizer.to_str())


def ranks_json(path, family):
    """A tokenizer.json with Llama 3's or Qwen's components, over tiktoken ranks."""
    lines = (line.split() for line in pathlib.Path(path).read_text().splitlines())
    spell = _char_of_byte().get
    vocab = {"".join(map(spell, base64.b64decode(token))): int(rank) for token, rank in lines}
    tokenizer = Tokenizer(models.BPE(vocab, _merges_of(vocab), ignore_merges=family == "llama3"))
    pattern = _LLAMA3 if family == "llama3" else _LLAMA3.replace("{1,3}", "")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    steps = [processors.ByteLevel(trim_offsets=False)]
    if family == "llama3":
        tokenizer.add_special_tokens(["<|begin_of_text|>", "<|end_of_text|>"])
        steps.append(
            processors.TemplateProcessing(
                single="<|begin_of_text|> $A",
                pair="<|begin_of_text|> $A <|begin_of_text|>:1 $B:1",
                special_tokens=[("<|begin_of_text|>", len(vocab))],
            )
        )
    else:
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>"])
        tokenizer.add_tokens([AddedToken("<tool_call>", normalized=False)])
    tokenizer.post_processor = processors.Sequence(steps)
    return _write("tokenizer.json", tokenizer.to_str())


@functools.cache
def small_json_with_flags():
    """Added tokens with each flag, and the components that no other row uses."""
    tokenizer = Tokenizer(models.BPE(*_train_byte_level()))
    tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.NFKC(),
            normalizers.Replace("``", '"'),
            normalizers.NFKD(),
            normalizers.StripAccents(),
            normalizers.Lowercase(),
        ]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(), pre_tokenizers.ByteLevel(add_prefix_space=True)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.ByteLevel(add_prefix_space=True, trim_offsets=True)
    tokenizer.add_special_tokens([AddedToken("<both>", lstrip=True, rstrip=True), "<raw>"])
    tokenizer.add_tokens(
        [
            AddedToken("Word", single_word=True),
            AddedToken("raw>", normalized=False),
            AddedToken("<Right>", rstrip=True),
        ]
    )
    return _write("tokenizer.json", tokenizer.to_str())
