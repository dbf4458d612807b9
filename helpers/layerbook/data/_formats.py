"""Recognizes unsupported file formats, so that the error can name the format."""

import re

from layerbook.data._errors import DataError
from layerbook.i18n import _

_BY_BYTES = {
    rb"PAR1": "Parquet",
    rb"ARROW1|\xff{4}": "Arrow",
    rb"\x1f\x8b": "gzip",
    rb"%PDF-": "PDF",
    rb"SQLite format 3": "SQLite",
    rb"\x80[\x04\x05]\x95": "pickle",
    rb"PK\x03\x04.*opendocument\.spreadsheet": "OpenDocument (.ods)",
    rb"PK\x03\x04.*word/document": "Word",
    rb"PK\x03\x04.*xl/workbook\.bin": "Excel (.xlsb)",
    rb"PK\x03\x04": "zip",
}
_BY_SUFFIX = {
    ".7z": "7z",
    ".bz2": "bzip2",
    ".conll": "CoNLL",
    ".conllu": "CoNLL-U",
    ".dta": "Stata",
    ".h5": "HDF5",
    ".npy": "NumPy",
    ".npz": "NumPy",
    ".numbers": "Numbers",
    ".pickle": "pickle",
    ".pkl": "pickle",
    ".rar": "RAR",
    ".sav": "SPSS",
    ".sql": "SQL",
    ".tar": "tar",
    ".toml": "TOML",
    ".xz": "xz",
    ".yaml": "YAML",
    ".yml": "YAML",
}
_BY_TEXT = {
    r"<(!doctype html|html|table|meta)\b": "HTML",
    r"<\?xml|<\w+>\s*<\w+[ >]": "XML",
    r"\{\\rtf": "RTF",
    r"(%.*\n\s*)*@relation\b": "ARFF",
    r"__label__[^\s,;|]+ ": "fastText (__label__)",
    r"\|.*\n\|? ?:?-{3}": "Markdown",
    r"version https://git-lfs": "Git LFS pointer",
}


def _create_format_error(name: str) -> DataError:
    message = _(
        "The format {name} is not supported. Export the table as CSV, TSV, xlsx or JSON Lines.",
        name=name,
    )
    return DataError("unsupported-format", message)


def reject_unsupported_binary(content: bytes, suffix: str) -> None:
    """Raise DataError if the signature of `content`, or `suffix`, is of an unsupported format."""
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        message = _("This is an old .xls file, or has a password. Save it as xlsx or CSV.")
        raise DataError("old-workbook", message)
    matches = (
        name for signature, name in _BY_BYTES.items() if re.match(signature, content, re.DOTALL)
    )
    if name := _BY_SUFFIX.get(suffix.lower()) or next(matches, None):
        raise _create_format_error(name)


def reject_unsupported_text(text: str) -> None:
    """Raise DataError if `text` begins like an unsupported format."""
    for pattern, name in _BY_TEXT.items():
        if re.match(pattern, text[:20_000].lstrip(), re.IGNORECASE):
            raise _create_format_error(name)
