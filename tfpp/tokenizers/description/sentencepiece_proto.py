"""The fields of a SentencePiece .model file that tfpp uses. Others are carried along unread.

sentencepiece's own generated module runs only on a protobuf as new as the one that generated it,
which older TensorFlows and apache-beam forbid. A schema built here runs on any.
"""

from __future__ import annotations

import enum
from typing import Any

from google.protobuf import descriptor_pb2, message_factory


class PieceType(enum.IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


class ModelType(enum.IntEnum):
    UNIGRAM = 1
    BPE = 2
    WORD = 3
    CHAR = 4


# For each field: its number, its type (in a list if repeated) and any default.
_MESSAGES: dict[str, dict[str, tuple[Any, ...]]] = {
    "Piece": {"piece": (1, "string"), "score": (2, "float"), "type": (3, "PieceType")},
    "TrainerSpec": {
        "model_type": (3, "ModelType"),
        "treat_whitespace_as_suffix": (24, "bool"),
        "byte_fallback": (35, "bool"),
        "unk_surface": (44, "string", " ⁇ "),
        "bos_piece": (46, "string", "<s>"),
        "eos_piece": (47, "string", "</s>"),
        "pad_piece": (48, "string", "<pad>"),
    },
    "NormalizerSpec": {
        "precompiled_charsmap": (2, "bytes"),
        "add_dummy_prefix": (3, "bool", "true"),
        "remove_extra_whitespaces": (4, "bool", "true"),
        "escape_whitespaces": (5, "bool", "true"),
    },
    "ModelProto": {
        "pieces": (1, ["Piece"]),
        "trainer_spec": (2, "TrainerSpec"),
        "normalizer_spec": (3, "NormalizerSpec"),
        "denormalizer_spec": (5, "NormalizerSpec"),
    },
}


def _schema() -> Any:
    schema = descriptor_pb2.FileDescriptorProto(name="tfpp/sentencepiece.proto", package="tfpp")
    for members in (PieceType, ModelType):
        values = [{"name": member.name, "number": member.value} for member in members]
        schema.enum_type.add(name=members.__name__, value=values)
    for message_name, fields in _MESSAGES.items():
        message = schema.message_type.add(name=message_name)
        for name, (number, kind, *default) in fields.items():
            field = message.field.add(name=name, number=number, label="LABEL_OPTIONAL")
            if isinstance(kind, list):
                field.label, kind = field.LABEL_REPEATED, kind[0]
            if kind.islower():
                field.type = field.Type.Value(f"TYPE_{kind.upper()}")
            else:
                field.type = field.TYPE_MESSAGE if kind in _MESSAGES else field.TYPE_ENUM
                field.type_name = f".tfpp.{kind}"
            if default:
                field.default_value = default[0]
    return schema


ModelProto: Any = message_factory.GetMessages([_schema()])["tfpp.ModelProto"]
