"""The instruction files of a project and its user: CLAUDE.md and similar files, their imports and rules.

They tell a curator what is written already. Whether a client really loads one cannot be known from outside,
so no lesson is withheld because of them. An agent's memory is not among them: it was probably written from
the very correction that the curator is reading, and the other agents do not read it.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from observer.agents.spec import AGENTS, BLOCK_END, BLOCK_START, Agent
from observer.core import files
from observer.core.matching import path_matches
from observer.core.project import Place, locate

INSTRUCTION_FILES = tuple({name: None for agent in AGENTS.values() for name in agent.instruction_files})

_MAX_FILE_BYTES = 4 * 2**20
_FRONT_MATTER = re.compile(r"\A---[^\S\n]*\n.*?\n---[^\n]*\n?", re.DOTALL)
_PATHS_KEY = re.compile(r"""^[ "']*paths[ "']*:""", re.MULTILINE)
_LEADING_COMMENTS = re.compile(r"^(?:[ \t]*<!--(?:(?!<!--).)*?-->)+", re.MULTILINE | re.DOTALL)

_EMPHASIS_OR_QUOTE = re.compile(r"""\*\*|__|[`"'‘’“”]""")
_SENTENCE_END = re.compile(r"[.!:] |[。！\n]")
_NEGATIONS = frozenset(["never", "not", "no", "dont", "donts", "avoid", "forbidden", "bad", "wrong"])
_WRAPPED_CHARS = 60  # a shorter line was not ended by wrapping


@dataclass
class InstructionFile:
    path: str
    personal: bool = False  # outside the repository: the user's global files, or a parent folder's
    outside_block: str = ""  # its text, without front matter and the block that `export --to` keeps there
    on_demand: bool = False  # not loaded at the start: a rule with `paths:`
    in_subfolder: bool = False  # it applies only there
    is_background: bool = False  # imported, but not written as instructions: a README, or no Markdown
    error: str = ""  # why it could not be read


def loaded(agent: Agent, folder: str, subfolders: Sequence[str] = ()) -> list[InstructionFile]:
    """Return the files that an agent may read when it works in this folder and these of its subfolders."""
    is_known = folder.startswith("/")  # some logs name a project only by a hash
    place = locate(folder) if is_known else Place(os.devnull, os.devnull)
    loader, inside = _Loader(agent, place.checkout), place.checkout + "/"
    for path in loader.paths_in([agent.folder()], agent.global_instructions):
        loader.add(path, imports_within=os.path.realpath(agent.folder()))
    if not is_known:
        return list(loader.files.values())
    top = "" if agent.reads_above_project else (place.submodule or place).checkout
    parts = os.path.realpath(folder).split("/")
    folders = ["/".join(parts[:end]) for end in range(max(2, top.count("/") + 1), len(parts) + 1)]
    paths = loader.paths_in(folders, agent.folder_instructions)
    if not any(_hides_fallback(agent, path) for path in paths):
        paths += loader.paths_in(folders, agent.fallback_instructions)
    for path in paths:
        # Like an import, a rule that links to a file outside the repository needs the user's approval.
        if "/rules/" not in path or (real := os.path.realpath(path)) == path or real.startswith(inside):
            loader.add(path, imports_within=place.checkout)
    for path in loader.paths_in(subfolders, agent.folder_instructions + agent.fallback_instructions):
        if os.path.realpath(path).startswith(inside):
            loader.add(path, imports_within=place.checkout, in_subfolder=True)
    return list(loader.files.values())


def _hides_fallback(agent: Agent, path: str) -> bool:
    """Return whether this file makes the agent skip AGENTS.md. A rule, global or empty file does not."""
    is_global = os.path.realpath(os.path.dirname(path)) == os.path.realpath(agent.folder())
    return path.endswith(agent.folder_instructions) and not is_global and os.path.getsize(path) > 0


def at_top(agent: Agent, folder: str) -> dict[str, str]:
    """Return, by name, the text of the agent's instruction file in a folder and of one that it imports."""
    texts: dict[str, str] = {}
    for name in agent.instruction_files if folder.startswith("/") else ():
        path = os.path.join(folder, name)
        if os.path.isfile(path) and (not texts or any(name in _imports(text) for text in texts.values())):
            texts[name] = _read(InstructionFile(path))
    return texts


def sentences(markdown: str) -> list[str]:
    """Split Markdown into sentences without list markers, emphasis, wrapping, case or final punctuation.

    A lesson is looked for in a file by whole sentences, since "Use npm." is also part of "Never use npm."
    """
    text = _EMPHASIS_OR_QUOTE.sub("", _without_code_blocks(markdown)).replace("\t", " ").replace("\xa0", " ")
    # Options keep their case: `git branch -d` and `-D` are different advice.
    text = re.sub(r" -(?=[A-Z])", " -^", text)
    text = re.sub("  +", " ", " ".join(_unwrapped(text)).lower())
    for word in _NEGATIONS if ": " in text else ():
        text = text.replace(f"{word}: ", f"{word} ")
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip(" .!;*_"))]


class _Loader:
    def __init__(self, agent: Agent, checkout: str) -> None:
        self._agent, self._checkout = agent, checkout
        self._added_names = agent.added_instructions(checkout)
        self._excluded = agent.excluded_instructions(checkout)
        self.files: dict[str, InstructionFile] = {}  # by real path: CLAUDE.md is often a link to AGENTS.md

    def paths_in(self, folders: Sequence[str], names: tuple[str, ...]) -> list[str]:
        found = []
        for folder in folders if names else ():
            paths: list[str] = []
            for path in (f"{folder}/{name}" for name in (*names, *self._added_names)):
                paths += _markdown_files(path) if path.endswith("/") else filter(os.path.isfile, [path])
            found += paths[:1] if self._agent.reads_one_file_a_folder else paths
        return found

    def add(self, path: str, imports_within: str, *, in_subfolder: bool = False, depth: int = 0) -> None:
        real, checkout, own_folder = os.path.realpath(path), self._checkout, self._agent.folder() + "/"
        if real in self.files or any(path_matches(glob, path, "") for glob in self._excluded):
            return
        is_agents_own = path.startswith(own_folder) and not checkout.startswith(own_folder)
        file = self.files[real] = InstructionFile(path, is_agents_own or not real.startswith(checkout + "/"))
        name = os.path.basename(path).lower()
        file.in_subfolder = in_subfolder
        file.is_background = depth > 0 and (name.startswith("readme") or not name.endswith((".md", ".mdc")))
        text = _read(file)
        if front_matter := _FRONT_MATTER.match(text):
            file.on_demand = "/rules/" in path and bool(_PATHS_KEY.search(front_matter[0]))
            text = text[front_matter.end() :]
        before, _, rest = text.partition(BLOCK_START)
        text = before + rest.partition(BLOCK_END)[2]
        file.outside_block = text if self._agent.reads_html_comments else _LEADING_COMMENTS.sub("", text)
        if depth < self._agent.import_depth and not file.on_demand:
            for name in _imports(file.outside_block):
                target = os.path.normpath(os.path.join(os.path.dirname(real), os.path.expanduser(name)))
                if os.path.isfile(target) and os.path.realpath(target).startswith(imports_within + "/"):
                    self.add(target, imports_within, in_subfolder=in_subfolder, depth=depth + 1)


def _read(file: InstructionFile) -> str:
    try:
        with open(file.path, encoding=files.ENCODING, errors="replace") as opened:
            return opened.read() if os.path.getsize(file.path) <= _MAX_FILE_BYTES else ""
    except OSError as error:
        file.error = error.strerror or "unreadable"
        return ""


def _markdown_files(folder: str) -> list[str]:
    found: list[str] = []
    walked = set()
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in walked:
            subfolders.clear()
        walked.add(real)
        found += [os.path.join(parent, name) for name in names if name.endswith((".md", ".mdc"))]
    return sorted(filter(os.path.isfile, found))


def _without_code_blocks(markdown: str) -> str:
    """Return the text with the lines of fenced code blocks made empty."""
    lines, fence = markdown.splitlines(), ""
    for number, line in enumerate(lines) if "```" in markdown or "~~~" in markdown else ():
        start = line.lstrip()[:3]
        if fence or (start in ("```", "~~~") and line.count(start) == 1):
            fence = "" if start == fence else fence or start
            lines[number] = ""
    return "\n".join(lines)


def _imports(markdown: str) -> list[str]:
    """Return the paths named as `@path`, outside code, HTML and comments."""
    paragraphs = _without_code_blocks(markdown).split("\n\n") if "@" in markdown else []
    prose = [part for part in paragraphs if not part.lstrip("\n").startswith(("<", "    ", "\t"))]
    lines = [line.partition("<!--")[0] for part in prose for line in part.split("\n") if "@" in line]
    words = [word for line in lines for word in " ".join(line.split("`")[::2]).split()]
    return [word[1:].partition("#")[0] for word in words if word.startswith("@") and "\0" not in word]


def _unwrapped(text: str) -> list[str]:
    """Return the lines without their markers. A line that starts a block gets a line break before it."""
    lines, line, is_forbidden = [], "", False
    for raw in text.split("\n"):
        was_short, line, start = len(line) < _WRAPPED_CHARS, raw.strip(), ""
        marker, _, rest = line.partition(" ")
        if marker in ("-", "*", "+") or (marker[:-1].isdecimal() and marker[-1] in ".)"):
            # Under "Don't:", the item "Use npm" says the opposite of the lesson "Use npm".
            is_negated = is_forbidden and _NEGATIONS.isdisjoint(rest.lower().split())
            start, line = "\nnot " if is_negated else "\n", rest
        elif marker.startswith(("#", "|")):
            start, line, is_forbidden = "\n", rest + "\n", _forbids(rest)
        elif marker == ">":
            line = rest
        elif not line or (was_short and line[0].isupper()):
            start, is_forbidden = "\n", _forbids(line) if line else is_forbidden
        lines.append(start + line)
    return lines


def _forbids(title: str) -> bool:
    """Return whether a list under this title is of things not to do. "Do's and don'ts" is no such title."""
    words = title.lower().rstrip(":").split()
    return len(words) <= 4 and "and" not in words and not title.endswith(".") and bool(_NEGATIONS & {*words})
