"""Finds the words of a text that may name a file or folder. Only the repository can tell which of them do."""

import re

_URL = re.compile(r"\w+://\S+", re.ASCII)
_CODE_SPAN = re.compile(r"`([^`\n]+)`")
_WORD = r"[\w.~/*@+\[\]-]+"
# Chinese leaves no space around a path, while a French path has letters that ASCII lacks.
_WORDS = (re.compile(_WORD), re.compile(_WORD, re.ASCII))
_LIKE_A_PATH = re.compile(r"/|\.\w|\wfile\Z")


def paths_in(text: str) -> list[str]:
    """A plain word such as `build` counts only if it stands alone in backticks, or is like `Makefile`."""
    text = _URL.sub(" ", text)
    words = [_trimmed(word) for pattern in _WORDS for word in pattern.findall(text)]
    found = [*_CODE_SPAN.findall(text), *filter(_LIKE_A_PATH.search, words)]
    return [path for path in dict.fromkeys(found) if path.strip("./* ")]


def _trimmed(word: str) -> str:
    """Remove the punctuation and Markdown around a word."""
    word = word.rstrip(".").strip("[]")
    return word[2:-2] if word.startswith("**") and word.endswith("**") and word[2:3] != "/" else word
