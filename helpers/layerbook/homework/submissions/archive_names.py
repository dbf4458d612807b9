"""Decodes the file names of one archive or directory with one encoding."""

import re
import unicodedata
import zipfile
from collections.abc import Sequence

_UTF8_FLAG = 0x800
_NON_ASCII_WORD = re.compile(r"[A-Za-z]*[^\x00-\x7f][A-Za-z\x80-\U0010ffff]*")


def _is_plausible_word(word: str) -> bool:
    """Return False for GBK text that happens to be valid UTF-8, as 3% of short names are.

    Such text decodes to two or three arbitrary characters below U+0800.
    """
    word = unicodedata.normalize("NFC", word)
    if len(word) == 1 or max(word) >= "\u0800" or re.search("[A-Za-z]", word) or len(word) > 3:
        return True
    scripts = {unicodedata.name(character, "?").split()[0] for character in word}
    return word.isalpha() and len(scripts) == 1 and scripts != {"LATIN"} and not word.islower()


def _is_utf8(name: bytes) -> bool:
    text = name.decode("utf-8", "replace")
    return "\ufffd" not in text and all(map(_is_plausible_word, _NON_ASCII_WORD.findall(text)))


def _is_gbk(name: bytes) -> bool:
    # "Müller" in cp437 is valid GBK too, but has no two non-ASCII bytes in a row.
    has_byte_pair = re.search(rb"[\x80-\xff]{2}", name)
    return bool(has_byte_pair) and "\ufffd" not in name.decode("gb18030", "replace")


def decode_names(names: Sequence[bytes]) -> list[str]:
    """Decode `names` as UTF-8, GBK or cp437, whichever fits most of the non-ASCII ones."""
    parts = {part for name in names for part in name.split(b"/") if not part.isascii()}
    utf8_count, gbk_count = sum(map(_is_utf8, parts)), sum(map(_is_gbk, parts))
    encoding = "utf-8" if utf8_count >= gbk_count else "gb18030"
    if 2 * max(utf8_count, gbk_count) < len(parts):
        encoding = "cp437"
    # errors="replace" could make two different names equal.
    decoded = (name.decode(encoding, "surrogateescape") for name in names)
    return [unicodedata.normalize("NFC", _escape_undecoded_bytes(name)) for name in decoded]


def _escape_undecoded_bytes(name: str) -> str:
    return re.sub("[\udc80-\udcff]", lambda match: f"%{ord(match[0]) - 0xDC00:02X}", name)


def _declares_unicode(member: zipfile.ZipInfo) -> bool:
    # zipfile puts the name from a Unicode Path extra field in `filename`, not in `orig_filename`.
    has_path_field = member.filename != zipfile.ZipInfo(member.orig_filename).filename
    return bool(member.flag_bits & _UTF8_FLAG) or has_path_field


def decode_member_names(members: Sequence[zipfile.ZipInfo]) -> list[str]:
    """Return each member's path. Windows writes paths in its own code page, and names none."""
    undeclared = [member for member in members if not _declares_unicode(member)]
    raw_names = [member.orig_filename.encode("cp437") for member in undeclared]
    decoded = dict(zip(undeclared, decode_names(raw_names), strict=True))
    return [decoded.get(x) or unicodedata.normalize("NFC", x.filename) for x in members]
