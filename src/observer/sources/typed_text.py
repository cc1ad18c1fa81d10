"""What clients and front ends put around a typed message, known by its tag."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from observer.sources.command_output import plain

PASTE_MARK = "[pasted text]"
_NAMED = re.compile(
    # Claude Code, and the front ends that drive any agent
    r"system[-_](?:reminder|instructions?)|ide_\w+|(?:task|bash|agent)-notification"
    r"|(?:teammate|cross-session)-message|[\w-]+-hook|local-command-\w+|bash-(?:input|stdout|stderr)"
    # Codex and Gemini CLI
    r"|user_instructions|turn_aborted|subagent_notification|state_snapshot|[\w-]+[-_]context"
)
_AROUND_TYPED = re.compile(r"user_(?:query|message|request|prompt|input)")
_OPENING = re.compile(r"(?<!`)(?<!```\n)<([A-Za-z][\w-]*)(?:\s[^<>]*)?>")
_CLOSING = re.compile(r"</([\w-]+)>")
_SENTENCE_GOES_ON = re.compile(r" [a-z]")
# The closing tag repeats the id, so that a paste cannot end itself.
_PASTE = re.compile(r'(?s)<pasted_content( id="[^"<>]*"|)[^<>]*>(.*?)(?:</pasted_content\1>|\Z)')


class Block(NamedTuple):
    name: str
    start: int
    inside: slice
    end: int
    is_closed: bool  # if not, it reaches to the end of the text


def blocks(text: str) -> Iterator[Block]:
    """Each opening tag with all up to its closing one, also inside other blocks. It takes linear time."""
    closings = defaultdict(list)
    for closing in _CLOSING.finditer(text):
        closings[closing[1]].append(closing.span())
    for opening in _OPENING.finditer(text):
        spans = closings[opening[1]]
        at = bisect_left(spans, (opening.end(), 0))
        inner_end, end = spans[at] if at < len(spans) else (len(text), len(text))
        yield Block(opening[1], opening.start(), slice(opening.end(), inner_end), end, at < len(spans))


def is_mentioned(text: str, block: Block) -> bool:
    """Whether a sentence goes on after it, as when a person talks about the tag."""
    return bool(_SENTENCE_GOES_ON.match(text, block.end if block.is_closed else block.inside.start))


def unwrapped(text: str) -> str:
    """Tags inside a paste are left alone: one that is cut off there must not swallow what was typed after."""
    if "<" in text:
        pastes = list(_PASTE.finditer(text)) if "<pasted_content" in text else []
        start, end = (pastes[0].start(), pastes[-1].end()) if pastes else (0, 0)
        text = _without_wrappers(text[:start]) + text[start:end] + _without_wrappers(text[end:])
    return plain(text).strip()


def _without_wrappers(text: str) -> str:
    parts, position = [], 0
    for block in blocks(text):
        # A tag that is never closed was cut off.
        is_wrapper = _NAMED.fullmatch(block.name) and (block.is_closed or _stands_alone(text, block))
        if is_wrapper and block.start >= position:
            parts.append(text[position : block.start])
            position = block.end
    return _between_unnamed("".join(parts) + text[position:])


def _between_unnamed(text: str) -> str:
    """People write <rules> or <div>. Programs write <workspace_state>, before or after what was typed."""
    outermost: list[Block] = []
    for block in blocks(text):
        is_programs = block.is_closed and "_" in block.name and block.name.islower()
        if is_programs and _stands_alone(text, block) and not (outermost and block.start < outermost[-1].end):
            outermost.append(block)
    gaps = zip([0, *(one.end for one in outermost)], [*(one.start for one in outermost), None], strict=True)
    typed = [(start, end) for start, end in gaps if text[start:end].strip()]
    if typed:
        own = [text[typed[0][0] : typed[-1][1]]]
        before = [one for one in outermost if one.end <= typed[0][0]]
        after = [one for one in outermost if one.start >= typed[-1][0]]
        return "\n".join([*_typed_in(text, before), *own, *_typed_in(text, after)])
    # With nothing beside them, they may hold what was typed.
    return "\n".join(_typed_in(text, outermost)) or text


def _typed_in(text: str, some: list[Block]) -> list[str]:
    return [text[block.inside].strip() for block in some if _AROUND_TYPED.fullmatch(block.name)]


def _stands_alone(text: str, block: Block) -> bool:
    starts_line = text[max(0, block.start - 80) : block.start].rstrip(" \t")[-1:] in ("", "\n", ">")
    return starts_line and not is_mentioned(text, block)


def split_pastes(text: str) -> tuple[str, str]:
    """The message with a mark in place of each paste that the client tagged, and what was pasted."""
    if "<pasted_content" not in text:
        return text, ""
    parts = [part.strip() for part in _PASTE.split(text)]
    return f"\n\n{PASTE_MARK}\n\n".join(parts[::3]).strip(), "\n".join(parts[2::3])
