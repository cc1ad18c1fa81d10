"""The sentences of a text, to tell whether a lesson stands word for word in an instruction file.

Whole sentences are compared, since "Use npm." also stands in "Never use npm."
"""

import os

from observer.agents.spec import AGENTS, BLOCK_END, BLOCK_START, Agent
from observer.core.project import Place, locate

# The instruction files of a project and its user: CLAUDE.md and its like, imports, rules and memory.
#
# They tell a curator what is written already. Whether a client loads one cannot be known from outside, so no
# lesson is withheld for them.
INSTRUCTION_FILES = tuple({name: None for agent in AGENTS.values() for name in agent.instruction_files})
_MAX_FILE_BYTES = 4 * 2**20
_MEMORY_INDEX, _MEMORY_LINES, _MEMORY_CHARS = "MEMORY.md", 200, 25_000


class InstructionFile:
    def __init__(self, path: str, *, personal: bool) -> None:
        self.path = path
        self.personal = personal  # outside the repository: the user's global files, a parent folder's, memory
        self.outside_block = ""  # its text without front matter and the block that `export --to` keeps there
        self.on_demand = False  # not loaded at the start: a rule with `paths:`, or one of memory's notes
        self.error = ""  # why it could not be read


def at_top(agent: Agent, folder: str) -> dict[str, str]:
    """By name, the text of the project's instruction file for this agent, and of another that it imports."""
    texts: dict[str, str] = {}
    for name in agent.instruction_files if folder.startswith("/") else ():
        path = os.path.join(folder, name)
        if os.path.isfile(path) and (not texts or any(name in _imports(one) for one in texts.values())):
            texts[name] = _read(InstructionFile(path, personal=False))
    return texts


def loaded(agent: Agent, folder: str, *, on_demand: bool = False) -> list[InstructionFile]:
    """An agent's files for this folder, in its order. `on_demand` adds what it may read later."""
    is_known = folder.startswith("/")  # some logs name a project only by a hash
    loader = _Loader(agent, locate(folder) if is_known else Place(os.devnull, os.devnull))
    loader.add_global_files()
    if is_known:
        loader.add_project_files(os.path.realpath(folder))
        loader.add_memory(with_notes=on_demand)
    return [file for file in loader.files.values() if on_demand or not file.on_demand]


def prose_lines(text: str) -> list[str]:
    """The lines of a Markdown text, with those of fenced code blocks made empty."""
    lines = text.splitlines()
    if "```" in text or "~~~" in text:
        fence = ""
        for number, line in enumerate(lines):
            start = line.lstrip()[:3]
            if fence or (start in ("```", "~~~") and line.count(start) == 1):
                fence = "" if start == fence else fence or start
                lines[number] = ""
    return lines


class _Loader:
    def __init__(self, agent: Agent, place: Place) -> None:
        self._agent, self._place = agent, place
        self._added_names = agent.added_instructions(place.checkout)
        self._excluded = agent.excluded_instructions(place.checkout)
        self.files: dict[str, InstructionFile] = {}  # by real path: CLAUDE.md is often a link to AGENTS.md

    def add_global_files(self) -> None:
        home = self._agent.folder()
        for path in self._paths_in(home, self._agent.global_instructions):
            self._add(path, imports_within=os.path.realpath(home))

    def add_project_files(self, working_folder: str) -> None:
        agent, place = self._agent, self._place
        top = "" if agent.reads_above_project else (place.submodule or place).checkout
        parts = working_folder.split("/")
        folders = ["/".join(parts[:end]) for end in range(2, len(parts) + 1)]
        folders = [one for one in folders if len(one) >= len(top)]
        paths = [path for one in folders for path in self._paths_in(one, agent.folder_instructions)]
        if not any(map(self._hides_fallback, paths)):
            paths += [path for one in folders for path in self._paths_in(one, agent.fallback_instructions)]
        for path in paths:
            if not _is_rule_linked_out(path, place.checkout):
                self._add(path, imports_within=place.checkout)

    def _hides_fallback(self, path: str) -> bool:
        """Rules, the user's global file and an empty file do not."""
        is_global = os.path.realpath(os.path.dirname(path)) == os.path.realpath(self._agent.folder())
        return path.endswith(self._agent.folder_instructions) and not is_global and os.path.getsize(path) > 0

    def add_memory(self, *, with_notes: bool) -> None:
        folder = self._agent.memory_folder(self._place.root, self._place.checkout)
        for path in _markdown_files(folder) if folder else []:
            is_index = path == os.path.join(folder, _MEMORY_INDEX)
            if (is_index or with_notes) and (file := self._add(path, imports_within="")):
                file.on_demand = not is_index
                lines = file.outside_block[:_MEMORY_CHARS].split("\n")
                file.outside_block = "\n".join(lines[:_MEMORY_LINES])

    def _paths_in(self, folder: str, names: tuple[str, ...]) -> list[str]:
        paths = []
        for name in (*names, *self._added_names) if names else ():
            path = f"{folder}/{name}"
            paths += _markdown_files(path) if name.endswith("/") else [path] * os.path.isfile(path)
        return paths[:1] if self._agent.reads_one_file_a_folder else paths

    def _add(self, path: str, *, imports_within: str, depth: int = 0) -> InstructionFile | None:
        real = os.path.realpath(path)
        if real in self.files or self._is_excluded(path):
            return None
        in_agents_folder = path.startswith(self._agent.folder() + "/")
        file = self.files[real] = InstructionFile(
            path,
            personal=not real.startswith(self._place.checkout + "/")
            or (in_agents_folder and not self._place.checkout.startswith(self._agent.folder() + "/")),
        )
        front_matter, text = _split_front_matter(_read(file))
        file.on_demand = "/rules/" in path and "paths" in _keys(front_matter)
        before, _, rest = text.partition(BLOCK_START)
        text = before + rest.partition(BLOCK_END)[2]
        file.outside_block = text if self._agent.reads_html_comments else _without_comments(text)
        if imports_within and depth < self._agent.import_depth and not file.on_demand:
            for name in _imports(file.outside_block):
                target = os.path.normpath(os.path.join(os.path.dirname(real), os.path.expanduser(name)))
                if os.path.isfile(target) and os.path.realpath(target).startswith(imports_within + "/"):
                    self._add(target, imports_within=imports_within, depth=depth + 1)
        return file

    def _is_excluded(self, path: str) -> bool:
        if not self._excluded:
            return False
        from observer.core.matching import path_matches

        return any(path_matches(glob, path, "") for glob in self._excluded)


def _read(file: InstructionFile) -> str:
    try:
        with open(file.path, "rb") as opened:
            data = opened.read() if os.path.getsize(file.path) <= _MAX_FILE_BYTES else b""
    except OSError as error:
        file.error = error.strerror or "unreadable"
        return ""
    return data.decode(errors="replace").removeprefix("\ufeff").replace("\r\n", "\n")


def _is_rule_linked_out(path: str, folder: str) -> bool:
    """Like an import, a rule that is a link to a file outside the folder waits for the user's approval."""
    real = os.path.realpath(path) if "/rules/" in path else path
    return real != path and not real.startswith(folder + "/")


def _markdown_files(folder: str) -> list[str]:
    found: list[str] = []
    walked = set()
    for parent, subfolders, names in os.walk(folder, followlinks=True) if os.path.isdir(folder) else ():
        if (real := os.path.realpath(parent)) in walked:
            subfolders.clear()
        walked.add(real)
        found += [os.path.join(parent, name) for name in names if name.endswith(".md")]
    return sorted(filter(os.path.isfile, found))


def _split_front_matter(text: str) -> tuple[str, str]:
    first_line, _, after = text.partition("\n")
    front_matter, end, rest = after.partition("\n---")
    return (front_matter, rest.partition("\n")[2]) if first_line.rstrip() == "---" and end else ("", text)


def _keys(front_matter: str) -> list[str]:
    return [line.partition(":")[0].strip(" \"'") for line in front_matter.split("\n")]


def _without_comments(text: str) -> str:
    """Without the HTML comments that start a line."""
    kept, *parts = text.split("<!--")
    for part in parts:
        _, end, rest = part.partition("-->")
        starts_line = not kept[kept.rfind("\n") + 1 :].strip()
        kept += rest if end and starts_line else "<!--" + part
    return kept


def _imports(text: str) -> list[str]:
    """The paths named as `@path`, outside code, HTML and comments."""
    paragraphs = "\n".join(prose_lines(text)).split("\n\n") if "@" in text else []
    prose = [one for one in paragraphs if "@" in one and not one.lstrip("\n").startswith(("<", "    ", "\t"))]
    lines = [line.partition("<!--")[0] for paragraph in prose for line in paragraph.split("\n")]
    words = [word for line in lines for word in " ".join(line.split("`")[::2]).split()]
    return [word[1:].partition("#")[0] for word in words if word.startswith("@") and "\0" not in word]


_MARKS = ("`", "**", "__", '"', "'", "‘", "’", "“", "”")
_BLOCK_STARTS = frozenset("-*+#>|0123456789")
_SENTENCE_ENDS = (". ", "! ", ": ", "。", "！")
_NEGATIONS = frozenset(["never", "not", "no", "dont", "donts", "avoid", "forbidden", "bad", "wrong"])
_WRAPPED_CHARS = 60  # a shorter line was not ended by wrapping


def sentences(markdown: str) -> list[str]:
    """Its sentences, without list markers, emphasis, line wrapping, letter case or final punctuation."""
    text = "\n".join(prose_lines(markdown)).replace("\t", " ").replace("\xa0", " ")
    for mark in _MARKS:
        text = text.replace(mark, "")
    if " -" in text:
        # Options keep their case: `git branch -d` and `-D` are different advice.
        first, *rest = text.split(" -")
        text = " -".join([first, *("^" + part if part[:1].isupper() else part for part in rest)])
    text = " ".join(_unwrapped(text)).lower()
    while "  " in text:
        text = text.replace("  ", " ")
    for word in _NEGATIONS if ": " in text else ():
        text = text.replace(f"{word}: ", f"{word} ")
    for end in _SENTENCE_ENDS:
        text = text.replace(end, "\n")
    return [sentence for part in text.split("\n") if (sentence := part.strip(" .!;*_"))]


def _unwrapped(text: str) -> list[str]:
    """The lines without their markers. Each that starts a block has a line break before it."""
    lines, line, is_forbidden = [], "", False
    for raw in text.split("\n"):
        was_short, line, start = len(line) < _WRAPPED_CHARS, raw.strip(), ""
        marker, _, rest = line.partition(" ") if line[:1] in _BLOCK_STARTS else ("", "", "")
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
    """Whether a list under this title is of things not to do. "Do's and don'ts" is no such title."""
    words = title.lower().rstrip(":").split()
    return len(words) <= 4 and "and" not in words and not title.endswith(".") and bool(_NEGATIONS & {*words})
