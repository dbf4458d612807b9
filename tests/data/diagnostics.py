"""Assertions on the codes of the data readers' errors and warnings."""

import pytest

from layerbook.data._errors import DataError


def expect_error(code, pattern=None):
    """`pattern` matches the names and numbers that the message must contain."""
    return pytest.raises(DataError, match=pattern, check=lambda error: error.code == code)


def get_warnings(caplog):
    """Return the last log record for each code."""
    return {record.code: record for record in caplog.records}


def assert_warning(caplog, code, *values):
    """Assert a warning that contains `values`, or no warning if `code` is None."""
    if code is None:
        assert not caplog.records
    else:
        message = get_warnings(caplog)[code].getMessage()
        assert all(value in message for value in values)


def get_skipped_lines(caplog):
    return get_warnings(caplog)["skipped-rows"].line_numbers
