"""Reads a WordPiece vocabulary: BERT's vocab.txt, with one token a line, or a user's dict."""

from __future__ import annotations

from tfpp.tokenizers.description import common_steps, steps
from tfpp.tokenizers.description.decoders import WordPieceDecoder
from tfpp.tokenizers.description.description import Description, InputLayout
from tfpp.tokenizers.formats import special_tokens
from tfpp.tokenizers.formats.transformers_classes import TokenizerClass
from tfpp.tokenizers.formats.vocabulary import to_pieces, tokens_by_id
from tfpp.tokenizers.sources.options import ROLES
from tfpp.tokenizers.sources.tokenizer_source import WORDPIECE_DICT, TokenizerSource

_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def read(source: TokenizerSource, tokenizer_class: TokenizerClass | None) -> Description:
    file, options = source.vocabulary, source.options
    if file.name == WORDPIECE_DICT:
        tokens = tokens_by_id(file.json(), file)
    else:
        # Every line takes an id, blank or repeated, so that later ids do not shift.
        tokens = [line.rstrip(" \t\r") for line in file.lines()]
    ids = {token: id_ for id_, token in enumerate(tokens)}
    fields = special_tokens.plain_vocabulary_fields(tokens, ids, _SPECIAL, source, tokenizer_class)
    settings, roles = fields["settings"], dict(fields["roles"])
    # The model and the layout need these roles now, so the user's options fill those that the
    # vocabulary itself lacks. overrides.py applies the rest later.
    for role in ROLES:
        token = getattr(options, f"{role}_token")
        id_ = ids.get(token) if isinstance(token, str) else token
        is_missing = roles.get(role, len(tokens)) >= len(tokens)
        if is_missing and id_ is not None and id_ < len(tokens):
            roles[role] = id_
    if roles.get("unk", len(tokens)) >= len(tokens):
        raise file.error(
            "has no [UNK] token. If it is a WordPiece vocabulary, name its unknown token with "
            "unk_token=."
        )
    layout = InputLayout()
    if "cls" in roles and "sep" in roles:
        is_mpnet = fields["tokens"][roles["cls"]] == "<s>" and options.cls_token is None
        frame = special_tokens.roberta_layout if is_mpnet else special_tokens.bert_layout
        layout = frame(roles["cls"], roles["sep"])
    lower_case = settings.get("do_lower_case") if options.lower_case is None else options.lower_case
    strip_accents = options.strip_accents
    if strip_accents is None:
        strip_accents = settings.get("strip_accents")
    return Description(
        normalizers=common_steps.bert_normalizers(
            lower_case is None or lower_case,
            strip_accents,
            space_chinese=settings.get("tokenize_chinese_chars", True),
        ),
        splitters=(common_steps.bert_splitter(),),
        model=steps.WordPiece(
            to_pieces(token if ids[token] == id_ else "" for id_, token in enumerate(tokens)),
            roles["unk"],
            prefix="##",
            max_word_length=100,
        ),
        decoder=WordPieceDecoder(),
        ops=("bert_tokenize",),
        layout=layout,
        is_casing_unknown=lower_case is None and _is_cased(tokens),
        **{**fields, "roles": roles},
    )


def _is_cased(tokens: list[str]) -> bool:
    """Whether over 1% of the tokens have capitals, not counting those such as [CLS]."""
    capitalized = sum(token != token.lower() and token[0] not in "[<" for token in tokens)
    return capitalized > len(tokens) / 100
