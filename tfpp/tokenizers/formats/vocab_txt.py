"""BERT's vocab.txt: one token a line."""

from __future__ import annotations

from tfpp.tokenizers import components, special_tokens, steps
from tfpp.tokenizers.decoders import WordPieceDecoder
from tfpp.tokenizers.description import Description, Layout
from tfpp.tokenizers.source import Source
from tfpp.tokenizers.vocabulary import pieces_of

_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def read(source: Source) -> Description:
    file, options, settings = source.vocabulary, source.options, source.settings()
    # Every line takes an id, blank or repeated, so that later ids do not shift.
    tokens = [line.rstrip(" \t\r") for line in file.lines()]
    ids = {token: id_ for id_, token in enumerate(tokens)}
    added = special_tokens.added_tokens_of(ids, _SPECIAL, settings)
    fields = special_tokens.special_fields(tokens, added, settings, file)
    roles = fields["roles"]
    if "unk" not in roles:
        raise file.error("has no [UNK] line, so it is not a WordPiece vocabulary.")
    layout = Layout()
    if "cls" in roles and "sep" in roles:
        is_mpnet = tokens[roles["cls"]] == "<s>"
        frame = special_tokens.roberta_layout if is_mpnet else special_tokens.bert_layout
        layout = frame(roles["cls"], roles["sep"])
    return Description(
        normalizers=components.bert_normalizers(
            settings.get("do_lower_case", True)
            if options.lower_case is None
            else options.lower_case,
            settings.get("strip_accents")
            if options.strip_accents is None
            else options.strip_accents,
            space_chinese=settings.get("tokenize_chinese_chars", True),
        ),
        splitters=(components.bert_splitter(),),
        model=steps.WordPiece(
            pieces_of(token if ids[token] == id_ else "" for id_, token in enumerate(tokens)),
            roles["unk"],
            prefix="##",
            max_word_length=100,
        ),
        decoder=WordPieceDecoder(),
        ops=("bert_tokenize",),
        layout=layout,
        **fields,
    )
