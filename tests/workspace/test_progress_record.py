import json
import re
from functools import reduce
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerbook.workspace import progress_record
from layerbook.workspace.progress_record import Entry, Record

FORMAT_1 = b"""{"format": 1, "notebook": "zh/01_linear.ipynb", "items": [
{"kind": "question", "name": "q", "status": "right", "first_choice": 2, "missed": true,
 "first_tried": "2026-03-02T19:04:11.250+00:00", "last_tried": "2026-03-09T08:00:00+08:00"},
{"kind": "exercise", "name": "e", "mistakes": ["axis"], "hints": 2, "solution": true}
]}"""
TIMESTAMPS = "2026-03-02T19:04:11.250+00:00", "2026-03-09T00:00:00.000+00:00"
EXPECTED_RECORD = Record(
    {
        ("question", "q"): Entry("right", 2, True, (), 0, False, *TIMESTAMPS),
        ("exercise", "e"): Entry(mistakes=("axis",), hints=2, solution=True),
    },
    "zh/01_linear.ipynb",
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_format_1_is_parsed_in_any_unicode_encoding(encoding):
    assert (
        progress_record.parse_record(FORMAT_1.decode().replace("\n", "\r\n").encode(encoding))
        == EXPECTED_RECORD
    )


def test_documented_example_round_trips():
    manual = (Path(__file__).parents[2] / "docs/progress.md").read_text(encoding="utf-8")
    example = re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1].encode()
    assert progress_record.parse_record(example).to_bytes() == example
    assert all(f"`{field}`" in manual for field in vars(Entry()))


@given(st.text(st.characters()), st.text(st.characters()))
def test_any_name_and_mistake_round_trip(name, mistake):
    record = Record({("exercise", name): Entry().with_attempt(False, mistake=mistake)}, name)
    assert progress_record.parse_record(record.to_bytes()) == record


def make_attempt(day, is_right, choice):
    time = f"2026-03-{day:02}T00:00:00.000+00:00"
    return Entry("right" if is_right else "wrong", choice, not is_right, (), 0, False, time, time)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 3)), min_size=1, max_size=6), st.data())
def test_entry_merge_is_order_independent_and_idempotent(attempts, data):
    entries = [make_attempt(day, *attempt) for day, attempt in enumerate(attempts, 1)]
    shuffled = data.draw(st.permutations([*entries, *entries, Entry(hints=2)]))
    merged = reduce(Entry.merge, shuffled)
    assert (merged.first_choice, merged.status == "right") == (attempts[0][1], attempts[-1][0])
    assert (merged.missed, merged.hints) == (not all(is_right for is_right, _ in attempts), 2)


def test_attempt_counts_if_the_last_timestamp_is_in_the_future():
    future = Entry("wrong", 1, True, first_tried="2999", last_tried="2999")
    assert future.with_attempt(True, choice=0).status == "right"
    assert future.with_attempt(True, choice=0).first_choice == 1


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"null", b"\0" * 99, b"[" * 99_999, b'{"format": 1}', b'{"format": "2"}']
    + [b" " * progress_record.MAX_BYTES + FORMAT_1, FORMAT_1.replace(b"2026-03-02", b"yesterday")],
    ids=lambda content: repr(content[:12]),
)
def test_invalid_content_raises_damaged_record_error(content):
    with pytest.raises(progress_record.DamagedRecordError):
        progress_record.parse_record(content)


@pytest.mark.parametrize("field", ["kind", "name", *vars(Entry())])
@pytest.mark.parametrize("value", [[1], 1.5])
def test_invalid_field_discards_only_its_item(field, value):
    loaded = json.loads(FORMAT_1)
    loaded["items"][0][field] = value
    content = json.dumps(loaded, indent=2).encode()
    with pytest.raises(progress_record.DamagedRecordError):
        progress_record.parse_record(content)
    assert list(progress_record.recover_record(content).items) == [("exercise", "e")]


def test_truncated_record_recovers_its_complete_items():
    content = EXPECTED_RECORD.to_bytes()
    for size in range(len(content)):
        complete_count = content[:size].count(b"}") if size < len(content) - 1 else 2
        assert progress_record.recover_record(content[:size]).items == dict(
            list(EXPECTED_RECORD.items.items())[:complete_count]
        )
