"""Removes the tagged blocks that clients and front ends put around a typed message."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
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
_OPENING = re.compile(r"<(?<!`<)(?<!```\n<)([A-Za-z][\w-]*)(?:\s[^<>]*)?>")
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


def blocks(text: str, is_wanted: Callable[[Block], object]) -> Iterator[Block]:
    """Yield the outermost of the wanted blocks, in linear time."""
    closings = defaultdict(list)
    for closing in _CLOSING.finditer(text):
        closings[closing[1]].append(closing.span())
    position = 0
    for opening in _OPENING.finditer(text):
        spans = closings[opening[1]]
        at = bisect_left(spans, (opening.end(), 0))
        inner_end, end = spans[at] if at < len(spans) else (len(text), len(text))
        block = Block(opening[1], opening.start(), slice(opening.end(), inner_end), end, at < len(spans))
        if block.start >= position and is_wanted(block):
            position = end
            yield block


def without(text: str, is_unwanted: Callable[[Block], object]) -> str:
    parts, position = [], 0
    for block in blocks(text, is_unwanted):
        parts.append(text[position : block.start])
        position = block.end
    return "".join(parts) + text[position:]


def is_mentioned(text: str, block: Block) -> bool:
    """Return whether a sentence goes on after the block, as when a person talks about the tag."""
    return bool(_SENTENCE_GOES_ON.match(text, block.end if block.is_closed else block.inside.start))


def unwrapped(text: str) -> str:
    """Remove the wrappers, except inside a paste: a tag cut off there would swallow what was typed after."""
    if "<" in text:
        pastes = list(_PASTE.finditer(text)) if "<pasted_content" in text else []
        start, end = (pastes[0].start(), pastes[-1].end()) if pastes else (0, 0)
        text = _without_wrappers(text[:start]) + text[start:end] + _without_wrappers(text[end:])
    return plain(text).strip()


def _without_wrappers(text: str) -> str:
    def is_wrapper(block: Block) -> bool:
        # A tag that is never closed was cut off.
        return bool(_NAMED.fullmatch(block.name)) and (block.is_closed or _stands_alone(text, block))

    return _between_unnamed(without(text, is_wrapper))


def _between_unnamed(text: str) -> str:
    """People write <rules> or <div>. Programs write <workspace_state>, before or after what was typed."""

    def is_programs(block: Block) -> bool:
        return block.is_closed and "_" in block.name and block.name.islower() and _stands_alone(text, block)

    outermost = list(blocks(text, is_programs))
    starts, ends = [block.start for block in outermost], [block.end for block in outermost]
    gaps = zip([0, *ends], [*starts, None], strict=True)
    typed = [(start, end) for start, end in gaps if text[start:end].strip()]
    if typed:
        own = [text[typed[0][0] : typed[-1][1]]]
        before = [block for block in outermost if block.end <= typed[0][0]]
        after = [block for block in outermost if block.start >= typed[-1][0]]
        return "\n".join([*_typed_in(text, before), *own, *_typed_in(text, after)])
    # With nothing beside them, they may hold what was typed.
    return "\n".join(_typed_in(text, outermost)) or text


def _typed_in(text: str, some: list[Block]) -> list[str]:
    return [text[block.inside].strip() for block in some if _AROUND_TYPED.fullmatch(block.name)]


def _stands_alone(text: str, block: Block) -> bool:
    starts_line = text[max(0, block.start - 80) : block.start].rstrip(" \t")[-1:] in ("", "\n", ">")
    return starts_line and not is_mentioned(text, block)


def split_pastes(text: str) -> tuple[str, str]:
    """Return the message with a mark in place of each paste that the client tagged, and what was pasted."""
    if "<pasted_content" not in text:
        return text, ""
    parts = [part.strip() for part in _PASTE.split(text)]
    return f"\n\n{PASTE_MARK}\n\n".join(parts[::3]).strip(), "\n".join(parts[2::3])
