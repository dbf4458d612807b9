"""Flattens the tree of submissions into items, none of which can hold two students' files."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from layerbook.homework.submissions import names
from layerbook.homework.submissions.platforms import Owner, find_owners
from layerbook.homework.submissions.tree import Entry
from layerbook.i18n import LANGUAGES
from layerbook.workspace import archive

type Key = tuple[str, ...]

TEACHER_FILE = re.compile(r"(?i).*\.(csv|xlsx?)|readme(\.\w+)?|index\.html|teacher_items\.py")
_COLLECTION_NAME = re.compile(r"(?i)^(late|section|batch|submissions)[-_ ]?\w?\d*$|^[补迟]交$|班$")


@dataclass(eq=False)
class Item:
    """A file, a saved-work zip, or an entry that a platform named."""

    entry: Entry
    path: tuple[str, ...]  # from the root, including the entry
    stems: tuple[str, ...]  # `path` without file extensions
    exercises: frozenset[str]  # those being marked that occur in its notebooks
    owner: Owner | None = None
    archive_depth: int | None = None  # len(path) of the enclosing zip, if that is one student's

    @property
    def is_primary(self) -> bool:
        """Whether it can affect a mark by itself, and so takes part in the grouping."""
        entry = self.entry
        is_unread = entry.error and entry.kind not in ("module", "record")
        return bool(self.owner or self.exercises or is_unread or is_saved_work(entry))

    @cached_property
    def key(self) -> Key:
        """The parts of its path that are left when the lesson's name is removed."""
        return build_key(self.stems[: self.archive_depth])


def group_by[K: Hashable](
    items: Iterable[Item], get_key: Callable[[Item], K]
) -> dict[K, list[Item]]:
    """Return `items` in lists, by the result of `get_key`."""
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return dict(groups)


def build_key(stems: Iterable[str]) -> Key:
    """Return `stems` without lesson names, a language directory, or a repeated last part."""
    parts = [part for stem in stems if (part := names.remove_lesson_name(stem))]
    if parts and parts[-1] in LANGUAGES:
        parts.pop()
    if parts[1:] and parts[-1] == parts[-2] and not parts[-1].isdigit():  # ann/ann_01_linear
        parts.pop()
    return tuple(parts)


def remove_generic_parts(key: Key) -> Key:
    """Return `key` without parts such as "homework", which identify no student."""
    return tuple(filter(names.normalize_name, key))


def have_common_exercises(groups: Iterable[Iterable[Item]]) -> bool:
    """Return whether an exercise occurs in two of the `groups`, as it does for two students."""
    sets = [{name for item in group for name in item.exercises} for group in groups]
    return sum(map(len, sets)) > len(set().union(*sets))


def is_saved_work(entry: Entry) -> bool:
    """Return whether `entry` is a zip that layerbook wrote, which starts with its manifest."""
    first_names = [member.name for member in (entry.entries or ())[:1]]
    return entry.kind == "zip" and first_names == [archive.MANIFEST_NAME]


def _holds_one_student(items: Sequence[Item], depth: int) -> bool:
    """Return whether the `items` of a zip at `depth` show no sign of a second student."""

    def build_inner_key(item: Item) -> Key:
        key = remove_generic_parts(build_key(item.stems[depth : item.archive_depth]))
        return tuple(map(names.normalize_name, key))

    groups = group_by((item for item in items if item.is_primary), build_inner_key)
    groups.pop((), None)
    numbers = {names.split_student_number(key[0])[1] for key in groups} - {""}
    saved_work_count = sum(any(is_saved_work(x.entry) for x in group) for group in groups.values())
    return not (
        any(item.owner for item in items)
        or len(numbers) > 1
        or saved_work_count > 1
        or have_common_exercises(groups.values())
    )


def _collect_items(
    entries: Sequence[Entry], parent: Item | None, exercises: Collection[str]
) -> Iterator[Item]:
    path, stems = (parent.path, parent.stems) if parent else ((), ())
    has_manifest = any(entry.name == archive.MANIFEST_NAME for entry in entries)
    owners = find_owners(entries, exercises, is_root=not parent)
    for entry, owner in zip(entries, owners, strict=True):
        item = Item(entry, (*path, entry.name), (*stems, entry.stem), frozenset(), owner)
        is_unpacked_work = has_manifest and entry.name in LANGUAGES
        if owner or not entry.entries or is_saved_work(entry) or is_unpacked_work:
            item.exercises = entry.find_exercises(exercises)
            yield item
            continue
        members = list(_collect_items(entry.entries, item, exercises))
        may_be_one_student = entry.kind == "zip" and not _COLLECTION_NAME.search(entry.stem)
        if may_be_one_student and _holds_one_student(members, len(item.path)):
            for member in members:
                member.archive_depth = len(item.path)
        yield from members


def _find_root(top: Entry) -> Entry:
    """Return the directory of the whole class, inside any directories or zips that wrap it."""
    if top.entries is None or is_saved_work(top):
        return Entry(top.stem, [top])
    entries = [entry for entry in top.entries if not TEACHER_FILE.fullmatch(entry.name)]
    if len(entries) == 1 and (only := entries[0]).entries and only.name not in LANGUAGES:
        is_submission = is_saved_work(only) or find_owners([only], is_root=True)[0]
        if not is_submission:
            inner = _find_root(only)
            has_name = remove_generic_parts(build_key([inner.name]))
            return inner if has_name else Entry(top.stem, inner.entries)
    if find_owners([top], is_root=False)[0]:
        return Entry(top.stem, [top])
    return Entry(top.stem, top.entries)


def collect_items(top: Entry, exercises: Collection[str]) -> tuple[list[Item], str]:
    """Return the items of the class in `top`, and the name of its root directory."""
    root = _find_root(top)
    items = list(_collect_items(root.entries or (), None, exercises))
    keys = {remove_generic_parts(item.key) for item in items if item.is_primary}
    by_key = group_by(items, lambda item: item.key)
    is_one_student = (
        keys == {()} or (len(keys) == 1 and root.name != top.stem)
    ) and not have_common_exercises(by_key.values())
    if is_one_student and not any(item.owner for item in items):
        # The root may be the student's own directory, so its name belongs in the paths.
        items = list(_collect_items([root], None, exercises))
    return items, root.name
