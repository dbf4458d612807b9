"""Lists of file names in the reports of a save and a restore."""

from collections import Counter
from collections.abc import Collection

from layerbook.i18n import _

CODE_SUFFIXES = (".ipynb", ".py", ".md")  # any other file counts as data
_MAX_NAMES_PER_DIRECTORY = 20


def format_names(names: Collection[str]) -> str:
    """Join `names`. Many data files in one directory become its path and their count."""

    def get_directory(name: str) -> str:
        return name[: name.rstrip("/").rfind("/") + 1] or "./"

    data_names = {name for name in names if not name.lower().endswith(CODE_SUFFIXES)}
    counts = Counter(map(get_directory, data_names))
    labels = (
        _("{directory} (files: {count})", directory=directory, count=counts[directory])
        if counts[directory := get_directory(name)] > _MAX_NAMES_PER_DIRECTORY
        and name in data_names
        else name
        for name in sorted(names)
    )
    return ", ".join(dict.fromkeys(labels))
