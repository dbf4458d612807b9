"""Names in eight languages, from the Unicode Consortium's CLDR, which Babel ships."""

from collections import defaultdict

from babel import Locale

_LANGUAGES = ("en", "de", "fr", "es", "it", "fi", "tr", "pl")
_MAX_NAME_LENGTH = 30


def names() -> list[tuple[str, str]]:
    """Return (name, language code) for countries, languages, currencies and scripts.

    Names are in lower case, have up to 30 characters, and occur in only one of the languages.
    """
    languages_by_name = defaultdict(set)
    for code in _LANGUAGES:
        locale = Locale(code)
        for table in (locale.territories, locale.languages, locale.currencies, locale.scripts):
            for name in table.values():
                languages_by_name[name.replace("İ", "i").lower()].add(
                    code
                )  # lower() would add a combining dot
    return sorted(
        (name, min(codes))
        for name, codes in languages_by_name.items()
        if len(codes) == 1 and len(name) <= _MAX_NAME_LENGTH
    )
