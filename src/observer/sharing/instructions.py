"""Instruction files, rule files and an agent's memory notes, read as lessons. They are never changed."""

import re
from pathlib import Path

from observer.agents.spec import AGENTS, BLOCK_END, BLOCK_START
from observer.core.model import Kind
from observer.core.project import locate
from observer.core.text import one_line
from observer.lessons.render import documents
from observer.lessons.render.documents import Fields
from observer.sharing import markdown_rules
from observer.sharing.found import Foreign, Reading

SUFFIXES = (".md", ".mdc", ".markdown")
_OF_A_FOLDER = {Path(name).name.lower() for one in AGENTS.values() for name in one.folder_instructions}
_NAMES = {
    *_OF_A_FOLDER,
    "memory.md",
    "copilot-instructions.md",
    ".cursorrules",
    ".clinerules",
    ".windsurfrules",
}
_FOLDERS = {"rules", "memory", "instructions", ".clinerules"}
_SCOPE_KEYS = ("paths", "globs", "applyTo")  # Claude Code's, Cursor's and Copilot's
_NOTE_KINDS = {"feedback": Kind.RULE, "user": Kind.FACT, "project": Kind.FACT, "reference": Kind.FACT}
_NOTE_PART = re.compile(r"(?im)^\W*(why|how to apply)\W*?:\**")
# Our own block, comments, and lines that are only a tag.
_NOT_THEIR_TEXT = re.compile(
    rf"(?sm){re.escape(BLOCK_START)}.*?{re.escape(BLOCK_END)}"
    r"|(?<!`)<!--.*?-->|^[ \t]*</?[\w-]+[^<>\n]*>[ \t]*$"
)


def is_known(path: Path, top: Path) -> bool:
    """Whether a file that was found under this folder is named or placed as instructions are."""
    folders = {part.lower() for part in path.relative_to(top.parent).parent.parts}
    return path.name.lower() in _NAMES or (path.suffix.lower() in SUFFIXES and bool(folders & _FOLDERS))


def is_certain(path: Path, text: str) -> bool:
    """Whether its name or its scope leaves no doubt that it is one."""
    has_scope = re.search(rf"(?m)^(?:{'|'.join(_SCOPE_KEYS)}) ?:", documents.split(text)[0])
    return path.name.lower() in _NAMES or bool(has_scope)


def read(path: Path, text: str) -> Reading:
    block, content = documents.split(text)
    if not re.search(r"(?m)^[\w-]+ ?:", block):  # the file opens with a horizontal rule
        block, content = "", text
    fields, first_line = documents.parse(block), text.count("\n") - content.count("\n")
    content = "\n" * first_line + _NOT_THEIR_TEXT.sub(lambda match: "\n" * match[0].count("\n"), content)
    # A list that opens the file is one of rules. In a rule file, so is one under the title.
    is_rule_file = "rules" in f"{path.parent.name}/{path.name}".lower()
    reading = _note(fields, content) or markdown_rules.read(content, rule_levels=1 + is_rule_file)
    paths = _scope(path, fields)
    for lesson in reading.lessons:
        lesson.paths = paths
    if imports := re.findall(r"(?m)^[ \t]*(?:- )?@(\S+\.md)[ \t]*$", content):
        reading.notes.append(f"it includes {', '.join(imports)}, which needs an import of its own.")
    return reading


def _scope(path: Path, fields: Fields) -> list[str]:
    if documents.front_matter_text(fields, "alwaysApply").lower() == "true":
        return []
    if globs := [glob for key in _SCOPE_KEYS for glob in documents.items(fields, key)]:
        return [] if {"**", "**/*", "*"}.intersection(globs) else globs
    # An agent reads a subfolder's file only for work in that folder.
    place, folder = locate(str(path.parent)), path.parent.resolve()
    if not place.in_git or path.name.lower() not in _OF_A_FOLDER:
        return []
    parts = folder.relative_to(place.checkout).parts
    inside = parts[:-1] if folder.name.startswith(".") else parts
    return ["/".join([*inside, "**"])] if inside else []


def _note(fields: Fields, content: str) -> Reading | None:
    """A memory note holds one lesson, perhaps with its reason and its use, unless it is a list of rules."""
    metadata = fields.get("metadata")
    fields = fields | metadata if isinstance(metadata, dict) else fields
    if (kind := _NOTE_KINDS.get(documents.front_matter_text(fields, "type").lower())) is None:
        return None
    body, *labelled = _NOTE_PART.split(content)
    parts = {label.lower(): one_line(text) for label, text in zip(labelled[::2], labelled[1::2], strict=True)}
    if not parts and re.search(r"(?m)^\s*[-*] ", body) and (listed := markdown_rules.read(content)).lessons:
        return listed
    body = re.sub(r"(?m)^#+ .*$", "", body)
    line = body.count("\n", 0, len(body) - len(body.lstrip())) + 1
    is_short = 0 < len(body.strip()) <= markdown_rules.MAX_ITEM_CHARS
    text = body.strip() if is_short else documents.front_matter_text(fields, "description") or body.strip()
    if not re.search(r"(?m)^\s*(?:[-*] |```)", text):
        text = one_line(text)
    text = f"{text} {parts.get('how to apply', '')}".strip()
    if not text:
        return Reading(passed_over=[Foreign("An empty note", line=1)])
    return Reading([Foreign(text, kind=kind, why=parts.get("why", ""), line=line)])
