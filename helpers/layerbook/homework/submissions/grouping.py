"""Groups items by student. Without evidence that two items are one student's, they stay apart.

The evidence is a platform's id, one archive, a roster, or a path that is equal after the lesson's
name is removed.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from layerbook.homework.submissions import names
from layerbook.homework.submissions.items import (
    TEACHER_FILE,
    Item,
    Key,
    build_key,
    group_by,
    have_common_exercises,
    remove_generic_parts,
)
from layerbook.homework.submissions.platforms import Owner
from layerbook.homework.submissions.roster import Person, Roster
from layerbook.workspace import archive

MAX_RELATED_COUNT = 5  # the maximum length of `Group.related`
_DOCUMENT = re.compile(r"(?i).*\.(ipynb|zip|rar|7z|tar|t?gz|pdf|docx?|html?)")


@dataclass(eq=False)
class Group:
    """The items of one row of the marks."""

    key: Key
    items: list[Item]
    person: Person | None = None
    is_unnamed: bool = False  # the path names no student
    related: "list[Group]" = field(default_factory=list)  # groups that may be the same student's

    @property
    def owner(self) -> Owner | None:
        return next((item.owner for item in self.items if item.owner), None)


def _get_platform_key(item: Item) -> Key:
    assert item.owner
    return item.owner.platform, item.owner.id, item.owner.name


def _split_by_file(items: Sequence[Item], *, is_unnamed: bool) -> list[Group]:
    """Return one group for each file or archive. A zip may hold two files with the same path."""
    by_file = group_by(items, lambda x: x.path[: x.archive_depth] if x.archive_depth else x)
    return [
        Group(members[0].stems[: members[0].archive_depth], members, is_unnamed=is_unnamed)
        for members in by_file.values()
    ]


def _group_by_path(items: Sequence[Item], *, has_other_students: bool) -> list[Group]:
    by_key = group_by(items, lambda item: remove_generic_parts(item.key))
    descendant_counts = Counter(key[:length] for key in by_key for length in range(len(key)))
    groups = []
    for key, members in by_key.items():
        # A lesson that was not renamed, beside several students' files, may be anybody's.
        is_anybodys = descendant_counts[key] > 1 if key else len(by_key) > 1 or has_other_students
        paths = [item.path for item in members if not item.archive_depth]
        by_full_key = group_by(members, lambda item: item.key)
        if is_anybodys or len(set(paths)) < len(paths):
            groups += _split_by_file(members, is_unnamed=is_anybodys)
        elif have_common_exercises(by_full_key.values()):  # as "hw" and "hw (1)" do
            for full_key, files in by_full_key.items():
                groups.append(Group(full_key if key else files[0].stems, files, is_unnamed=not key))
        else:
            groups.append(Group(key, members))
    return groups


def _group_with_roster(items: Sequence[Item], roster: Roster) -> tuple[list[Group], list[Item]]:
    """Return a group for each person who was found, and the items that match no one person."""
    matches = {item: match for item in items if (match := roster.match_item(item))}
    groups = []
    for person, members in group_by(matches, lambda item: matches[item].person).items():
        # secA/Wei and secB/Wei may be two students, of whom the roster lists one. So if two paths
        # hold the same exercise, the one that matches no better than the other stays unmatched.
        claims = group_by(members, lambda x: (matches[x].strength, matches[x].prefix))
        accepted = [
            item
            for claim, files in claims.items()
            if not any(
                other != claim and other[0] >= claim[0] and have_common_exercises([files, rivals])
                for other, rivals in claims.items()
            )
            for item in files
        ]
        if accepted and len(group_by((x for x in accepted if x.owner), _get_platform_key)) < 2:
            groups.append(Group(remove_generic_parts(accepted[0].key), accepted, person))
    matched = {item for group in groups for item in group.items}
    return groups, [item for item in items if item not in matched]


class _Index:
    """Finds the groups that have an item under a path, or that have a key."""

    def __init__(self, groups: Iterable[Group]) -> None:
        self.by_path: dict[Key, dict[Group, None]] = defaultdict(dict)
        self.by_key: dict[Key, dict[Group, None]] = defaultdict(dict)
        for group in groups:
            for item in group.items:
                if not item.owner and not group.is_unnamed:
                    self.by_key[remove_generic_parts(item.key)][group] = None
                for length in range(1, len(item.path) + 1):
                    self.by_path[item.path[:length]][group] = None

    def find_depth(self, item: Item) -> int:
        """Return the depth of the nearest directory of `item` that holds a group, or 0."""
        depths = range(len(item.path) - 1, 0, -1)
        return next((depth for depth in depths if self.by_path.get(item.path[:depth])), 0)

    def find_group(self, item: Item) -> Group | None:
        """Return the group that a secondary file, such as a module or a PDF, belongs to."""
        key, depth = remove_generic_parts(item.key), self.find_depth(item)
        neighbours = self.by_path.get(item.path[:depth], {})
        directory_key = remove_generic_parts(build_key(item.stems[:depth]))
        # In late/, di.pdf is not part of cy.ipynb, but utils.py is.
        is_document = _DOCUMENT.fullmatch(item.entry.name) and key != directory_key
        for candidates in (
            self.by_key.get(key, {}),
            self.by_key.get(directory_key, {}),
            {} if is_document else neighbours,
        ):
            if len(candidates) == 1:
                return next(iter(candidates))
        return None


def _attach_secondary_items(
    items: Sequence[Item], groups: list[Group], roster: Roster | None
) -> list[Item]:
    """Add each item to one of `groups`, or to a new one. Return the items that are nobody's."""
    index, ignored = _Index(groups), []
    by_person = {group.person: group for group in groups if group.person}
    is_download = 2 * sum(group.owner is not None for group in groups) > len(groups)
    new_groups: dict[Key, Group] = {}
    for item in items:
        name, depth = item.entry.name, index.find_depth(item) + 1
        key = build_key(item.stems[:depth])
        person = match.person if roster and (match := roster.match_item(item)) else None
        is_data = item.entry.kind == "record" or name == archive.MANIFEST_NAME
        is_loose = len(item.path) == depth
        is_stray = not key or (is_loose and (is_data or TEACHER_FILE.fullmatch(name)))
        has_no_student = is_stray or (is_download and not person)
        if len(item.path) == 1 and TEACHER_FILE.fullmatch(name):
            ignored.append(item)
        elif group := (person and by_person.get(person)) or index.find_group(item):
            group.items.append(item)
        elif has_no_student and item.entry.kind != "notebook":
            ignored.append(item)
        else:
            key = key or item.stems[:depth]
            group = new_groups.setdefault(key, Group(key, [], person))
            group.items.append(item)
            if group.person:
                by_person[group.person] = group
    groups += new_groups.values()
    return ignored


def _select_student_directories(by_directory: dict[Key, list[Group]]) -> Iterator[list[Group]]:
    """Yield the groups of each directory that was split, but may well be one student's."""
    balances: Counter[Key] = Counter()  # directories of one group, less those of several
    for key, members in by_directory.items():
        if members[1:] or len(members[0].items[0].path) > len(key):
            balances[key[:-1]] += -1 if members[1:] else 1
    for key, members in by_directory.items():
        has_only_files = all(len(group.items[0].path) == len(key) + 1 for group in members)
        if (
            (len(members) == 2 and any(group.key == key for group in members))
            or not have_common_exercises(group.items for group in members)
            or (has_only_files and balances[key[:-1]] > 0)
        ):
            yield members


def _link_related_groups(groups: Sequence[Group]) -> None:
    """Link groups with similar names, and those that look like one student's directory."""
    similar, by_directory = defaultdict(list), defaultdict(list)
    keys = {group.key for group in groups}
    for group in groups:
        if group.person or group.owner or not group.key:
            continue
        *directory, name = group.key
        original = names.split_copy_number(name)[0]
        name = original if (*directory, original) in keys else name
        name = names.normalize_name(names.remove_lesson_name(name))
        similar[*remove_generic_parts(tuple(directory)), name].append(group)
        for length in range(1, len(group.key) + 1):
            by_directory[group.key[:length]].append(group)
    directories = _select_student_directories(by_directory)
    for members in (*similar.values(), *directories):
        with_answers = [group for group in members if any(x.exercises for x in group.items)]
        for group in members:
            others = (
                x
                for x in (*group.related, *with_answers[: MAX_RELATED_COUNT + 1])
                if x is not group
            )
            group.related = list(dict.fromkeys(others))[:MAX_RELATED_COUNT]


def group_items(items: Sequence[Item], roster: Roster | None) -> tuple[list[Group], list[Item]]:
    """Return one group of `items` for each student, and the items that belong to no student."""
    primary = [item for item in items if item.is_primary]
    groups, primary = _group_with_roster(primary, roster) if roster else ([], primary)
    by_platform = group_by((item for item in primary if item.owner), _get_platform_key)
    groups += [Group((), members) for members in by_platform.values()]
    plain = [item for item in primary if not item.owner]
    groups += _group_by_path(plain, has_other_students=bool(groups))
    ignored = _attach_secondary_items([x for x in items if not x.is_primary], groups, roster)
    _link_related_groups(groups)
    return groups, ignored
