"""GPT-2's spelling of bytes as printable characters, in which a space is "Ġ"."""

from __future__ import annotations

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_CHAR_OF_BYTE = {byte: 0x100 + index for index, byte in enumerate(_OTHERS)}
# A character that spells no byte is mapped to one outside Latin-1, so that `to_bytes` rejects it.
_BYTE_OF_CHAR = {**{char: byte for byte, char in _CHAR_OF_BYTE.items()}, **_CHAR_OF_BYTE}

# In the order of GPT-2's and CLIP's first 256 ids.
ALPHABET = [chr(_CHAR_OF_BYTE.get(byte, byte)) for byte in _PRINTABLE + _OTHERS]


def to_token(data: bytes) -> str:
    """Returns the characters that spell `data`."""
    return data.decode("latin-1").translate(_CHAR_OF_BYTE)


def to_bytes(token: str) -> bytes:
    """Returns the bytes that `token` spells, or b"" if it is not such a spelling."""
    try:
        return token.translate(_BYTE_OF_CHAR).encode("latin-1")
    except UnicodeEncodeError:
        return b""
