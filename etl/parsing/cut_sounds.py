"""Tells a sound file that has lost its end. libsndfile would read what there is, without a word."""

import re
from typing import Literal

from etl.parsing import media

_OGG_PAGE, _OGG_HEADER_BYTES = b"OggS\0", 27
_MP3_TOTALS = re.compile(rb"\xff[\xe0-\xff].{11,36}?(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", re.DOTALL)
"""A first frame that holds the stream's counts of frames and of bytes."""


def refuse_if_cut_short(content: bytes) -> None:
    checks = {"WAV": _is_cut_wav, "AIFF": _is_cut_aiff, "Ogg": _is_cut_ogg, "MP3": _is_cut_mp3}
    for name, is_cut in checks.items():
        if is_cut(content):
            raise media.UnreadableError(f"the {name} file is cut short")


def _is_cut_wav(content: bytes) -> bool:
    return content.startswith(b"RIFF") and _is_below_stated_size(content, "little")


def _is_cut_aiff(content: bytes) -> bool:
    return content.startswith(b"FORM") and _is_below_stated_size(content, "big")


def _is_below_stated_size(content: bytes, byte_order: Literal["little", "big"]) -> bool:
    """Programs that stream a sound leave a size of nearly 2 or 4 GB in it."""
    return len(content) + 64 < int.from_bytes(content[4:8], byte_order) < 2**31 - 2**25


def _is_cut_ogg(content: bytes) -> bool:
    """It ends inside a page. A last page that is whole will do, since recorders often leave out the end mark."""
    if not content.startswith(_OGG_PAGE):
        return False
    page = content[content.rfind(_OGG_PAGE) :]
    body = _OGG_HEADER_BYTES + int.from_bytes(page[_OGG_HEADER_BYTES - 1 : _OGG_HEADER_BYTES])
    return len(page) < body + sum(page[_OGG_HEADER_BYTES:body])


def _is_cut_mp3(content: bytes) -> bool:
    """Some encoders count the tags among the stream's bytes, so they count here too."""
    tag = 10 + sum(byte << 7 * index for index, byte in enumerate(content[9:5:-1])) if content[:3] == b"ID3" else 0
    totals = _MP3_TOTALS.match(content, tag)
    return totals is not None and len(content) < 0.98 * int.from_bytes(totals[1])
