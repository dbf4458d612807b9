"""The data readers' errors and warnings. Each has a `code`, which is independent of its message."""

import logging


class DataError(ValueError):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return self.message


class EncodingError(DataError, UnicodeError):
    """The encoding cannot be determined."""


def log_warning(code: str, message: str, **details: object) -> None:
    """`code` and `details` become attributes of the log record."""
    logging.getLogger("layerbook").warning(message, extra={"code": code, **details})
