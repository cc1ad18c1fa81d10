"""What a person typed, in a message that Claude Code logged as the user's."""

import re

from observer.sources import wrappers

_NOTIFICATIONS = ("<task-notification>", "<bash-notification>", "<agent-notification>")
_INTERRUPT = re.compile(r"\A\[Request interrupted[^]]*\]\s*")
_NOT_TYPED = re.compile(
    r"Implement the following plan:|This session is being continued"
    r"|Caveat: The messages below|\w+(?::\w+)? hook (?:feedback|blocking error|additional context)"
    r"|API Error|Unknown (?:skill|slash command):"
    r"|Base directory for this skill:|\[Image: (?:source|original)|Tool loaded\.$|Operation stopped by hook"
    r'|\{"task_id":'
)


def tagged(tag: str, text: str) -> str:
    return text.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")[0].strip()


def typed_part(text: str) -> str:
    """What a person typed, without all that the client puts around it or in its place."""
    if text.lstrip().startswith(_NOTIFICATIONS):  # the client adds a line of its own after these
        return ""
    text = wrappers.unwrapped(text)
    if text.startswith(("<command-name>", "<command-message>")):
        arguments = tagged("command-args", text)
        # The client's own commands come name first, and one word after them is an option: `/model opus`.
        return "" if text.startswith("<command-name>") and " " not in arguments else arguments
    text = _INTERRUPT.sub("", text)
    return "" if _NOT_TYPED.match(text) else text
