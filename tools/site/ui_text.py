"""The web edition's interface text, by the keys that its templates and scripts use."""

from layerbook.i18n import Message

_MESSAGES = {
    "other language": Message("中文"),
    "download": Message("Download this notebook"),
    "open in": Message("Open in {}"),
    "repository": Message("Repository"),
    "contents": Message("On this page"),
    "left out": Message("This lesson was left out of this build."),
    "show the answer": Message(
        "Choose an answer above, and the lesson goes on here. Or see it now."
    ),
    "search": Message("Search"),
    "search for": Message("A word, or a whole error"),
    "search needs a script": Message("Search needs JavaScript."),
    "found": Message("Pages found: {}"),
    "nothing found": Message("Nothing was found. Try fewer words."),
    "known error": Message("This error is a known one."),
    "unknown error": Message("This error is not listed. See how to find its cause."),
    "lessons": Message("Lessons"),
    "self-study": Message("Self-study"),
    "teaching": Message("Teaching"),
    "read only": Message(
        "Pictures and questions work on this page. To run the code, use the notebook."
    ),
    "no controls": Message(
        "This copy of the site has only the first picture. In the notebook, it has controls."
    ),
    "upload": Message("In the notebook, a button here takes your file."),
}


def get_ui_text(language: str) -> dict[str, str]:
    """Return the interface text in `language`, by key."""
    return {key: message[language] for key, message in _MESSAGES.items()}
