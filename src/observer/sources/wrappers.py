"""What clients and front ends put around a typed message, known by name. `recurrence.py` finds the rest."""

import re

from observer.sources.output import plain

PASTE_MARK = "[pasted text]"
_NAMES = (
    # Claude Code, and the front ends that drive any agent
    r"system[-_](?:reminder|instructions?)|ide_\w+|(?:task|bash|agent)-notification|teammate-message"
    r"|[\w-]+-hook|local-command-\w+|bash-(?:input|stdout|stderr)"
    # Codex
    r"|environment_context|user_instructions|turn_aborted|subagent_notification|in-app-browser-context"
    # Gemini CLI
    r"|hook_context|session_context|state_snapshot"
)
_OPENING = re.compile(rf"<(?:{_NAMES})")  # each wrapper has one, and it is far quicker to look for
# A tag that is never closed was cut off. But one in backticks or in a sentence is what a person talks about.
_WRAPPER = re.compile(
    rf"(?ms)(?<!`)(?<!```\n)(?:<({_NAMES})(?:\s[^>]*)?>.*?</\1>"
    rf"|^[ \t]*<(?:{_NAMES})(?:\s[^>]*)?>(?! [a-z]).*)"
)
# The closing tag repeats the id, so that a paste cannot end itself.
_PASTE = re.compile(r'(?s)\s*<pasted_content( id="[^"]*"|)[^>]*>(.*?)(?:</pasted_content\1>|\Z)\s*')


def unwrapped(text: str) -> str:
    """Tags inside a paste are left alone: one that is cut off there must not swallow what was typed after."""
    if _OPENING.search(text):
        pastes = list(_PASTE.finditer(text)) if "<pasted_content" in text else []
        start, end = (pastes[0].start(), pastes[-1].end()) if pastes else (0, 0)
        text = _WRAPPER.sub("", text[:start]) + text[start:end] + _WRAPPER.sub("", text[end:])
    return plain(text).strip()


def split_pastes(text: str) -> tuple[str, str]:
    """The message with a mark in place of each paste that the client tagged, and what was pasted."""
    if "<pasted_content" not in text:
        return text, ""
    pasted = "\n".join(content.strip() for _, content in _PASTE.findall(text))
    return _PASTE.sub(f"\n\n{PASTE_MARK}\n\n", text).strip(), pasted
