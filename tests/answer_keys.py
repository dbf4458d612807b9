"""Extracts a handout's answer key, for comparison with manually calculated answers."""

from layerbook.handouts.page import Table, format_value
from layerbook.i18n import Message


def _format_answer(answer):
    if isinstance(answer, Table):
        return [" ".join(map(format_value, row)) for row in answer.cells]
    return answer["en"] if isinstance(answer, Message) else answer


def get_answer_key(handout):
    """Return the English answers of the module `handout`, with a table as a list of rows."""
    return [_format_answer(item.answer) for item in handout.sheet().items]
