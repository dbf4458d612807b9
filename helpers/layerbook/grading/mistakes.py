"""Mistake keys, which progress records store and class reports count, and advice that has one."""

import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

from layerbook.i18n import Message

_GENERAL_PATH = Path(__file__).with_suffix(".toml")
TITLES = {
    key: Message.from_translations(*translations)
    for path in [_GENERAL_PATH, *sorted(_GENERAL_PATH.parents[1].glob("labs/*/mistakes.toml"))]
    for key, translations in tomllib.loads(path.read_text(encoding="utf-8"))["titles"].items()
}
UNEXPLAINED_KEYS = ("error", "shape", "numbers")  # these name a symptom, not a cause


def get_title(key: str) -> str:
    """Return the one-line title of the mistake `key`, or `key` itself if it is unknown."""
    return str(TITLES[key]) if key in TITLES else key


@dataclass(frozen=True)
class Advice:
    """A message for the learner, with the key of the mistake that it describes."""

    key: str  # a key of `TITLES`, a teacher's own key, or "" if the cause is unknown
    message: Message
    line: str = ""  # the source line of the answer that `message` refers to

    def bind(self, **values: object) -> "Advice":
        """Return a copy in which `values` fill the placeholders of the message."""
        return replace(self, message=self.message.bind(**values))


type Sentence = Advice | Message  # a plain `Message` names no mistake


def join_advice(*sentences: Sentence | None, line: str = "") -> Advice:
    """Concatenate `sentences`, which go from symptom to cause, keeping the last key and line."""
    key, messages = "", {}
    for index, sentence in enumerate(filter(None, sentences)):
        if isinstance(sentence, Advice):
            key, line, sentence = sentence.key or key, sentence.line or line, sentence.message
        messages[f"sentence{index}"] = sentence
    template = " ".join(f"{{{name}}}" for name in messages)
    return Advice(key, Message(template, **messages), line)
