"""What a person typed, in a message that the Codex app or its IDE extension put together."""

import json
import re
from collections.abc import Iterable, Iterator

from observer.sources import wrappers

_REQUEST = re.compile(r"^## My request(?: for Codex)?:", re.MULTILINE)
_FENCED = re.compile(r"(?ms)^(`{3,10}).*?^\1")
_COMMENT_SECTIONS = re.compile(r"(?ms)^# (?:Diff|Browser) comments:$(.*?)(?=^# |^<[\w-]+-context\b|\Z)")
_COMMENT = re.compile(r"(?ms)^Comment:\s(.*?)(?=^## (?:User Comment|Comment|Requested annotation) \d|\Z)")
_NOTES = ("response-annotations", "send_user_message_question_reply")
# The client's tags are in snake case, and it has many. HTML that a person talks about is not.
_OWN_TAG = re.compile(r"(?!pasted_content)[a-z]+_[a-z_]+|heartbeat|skill")
_OTHER_PART = re.compile(
    r"\s*(?:</?image\b(?![^>]*> [a-z])|<[a-z]+ instructions>|# AGENTS\.md instructions"
    r"|The next image (?:shows|is) .* Comment \d)"
)
_INJECTED_AT_FIRST = re.compile(
    r"\s*(?:<([a-z]+[_ ][a-z_ ]+|skill)\b[^>]*>|</?image\b|# AGENTS\.md instructions)"
)


def typed_part(parts: Iterable[str]) -> str:
    return "\n".join(filter(None, (_typed(part) for part in parts if not _OTHER_PART.match(part))))


def identifying_part(parts: Iterable[str]) -> str:
    """The text that stored events' keys were made from. If this changes, a moved rollout is stored twice."""
    kept = (part for part in parts if not _INJECTED_AT_FIRST.match(part))
    return "\n".join(part.rpartition("## My request for Codex:")[2] for part in kept).strip()


def _typed(text: str) -> str:
    *context, request = _REQUEST.split(text)
    sections = _COMMENT_SECTIONS.findall(_FENCED.sub(_without_headings, "".join(context)))
    comments = [comment for section in sections for comment in _COMMENT.findall(section)]
    notes = [note for block in _note_blocks(text) for note in _notes(text[block.inside])]
    cuts = [0, *(at for block in _note_blocks(request) for at in (block.start, block.end)), len(request)]
    request = "".join(request[start:end] for start, end in zip(cuts[::2], cuts[1::2], strict=True))
    request = _after_own_blocks(wrappers.unwrapped(request))
    return "\n\n".join(filter(None, map(str.strip, [*comments, *notes, request])))


def _note_blocks(text: str) -> Iterator[wrappers.Block]:
    position = 0
    for block in wrappers.blocks(text):
        if block.name in _NOTES and block.is_closed and block.start >= position:
            position = block.end
            yield block


def _after_own_blocks(text: str) -> str:
    position = 0
    for block in wrappers.blocks(text):
        if block.start >= position:
            is_mentioned = not block.is_closed and wrappers.is_mentioned(text, block)
            if is_mentioned or text[position : block.start].strip() or not _OWN_TAG.fullmatch(block.name):
                break
            position = block.end
    return text[position:]


def _without_headings(fence: re.Match[str]) -> str:
    """A comment in quoted code starts as a heading does."""
    return fence[0].replace("\n#", "\n #").replace("\nComment:", "\n Comment:")


def _notes(listed: str) -> list[str]:
    """The user's notes on a reply and answers to questions, without the agent's words beside them."""
    try:
        return [str(one.get("annotation") or one.get("answer") or "") for one in json.loads(listed)]
    except (ValueError, AttributeError, TypeError):
        return []
