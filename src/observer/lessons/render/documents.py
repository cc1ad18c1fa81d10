"""A lesson as text: what the agent gets, and the Markdown file that people may edit or share."""

import json
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from observer.core.errors import ObserverError
from observer.core.model import TOLD, Kind, Lesson, LessonField, Workflow
from observer.core.redact import MASK, redact
from observer.core.text import one_line, without_invisible

Fields = dict[str, Any]  # of front matter; every scalar is text, so that `no` and `0123` stay as written

MAX_TEXT_CHARS = 20_000

_FRONT_MATTER = re.compile(r"(?s)\A\s*---[ \t]*\n(.*?\n)??---[ \t]*(?:\n|\Z)")
# `key: value`, with the lines that continue the value.
_ENTRY = re.compile(
    r"(?m)^(?P<key>(?P<indent> *)(?P<dash>- )?[\w-]+ ?:)(?!//)[ \t]*(?P<value>\S.*?)[ \t\r]*$"
    r"(?P<more>(?:\n+(?P=indent)(?(dash)  ) .*)*)"
)
_YAML_SYNTAX = re.compile(
    r"""(?x) (?: \[ (?: "[^"]*" | '[^']*' | [^]["'{*] | (?<![\[ ,])\* )* \]  # a list without a bare *.ts
               | \{.*:.*\} | '(?:[^']|'')*' | [\[{|>] ) (?:\s+\#.*)?  # a mapping, a quoted text, an opening
           | (?: "[^"]*"\s+ | [\w./][^:]*\s )? \#.*  # any other value with a comment"""
)

# Never empty, or `rm -rf ROOT/build` would act on /build.
_ROOT = "$(git rev-parse --show-toplevel || pwd)"
_CODE = re.compile(
    r"(?ms)^[ \t]*(?P<fence>```+|~~~+)(?P<language>\w*)[ \t]*\n(?P<block>.*?)^[ \t]*(?P=fence)"
    r"|(?<!`)(?P<ticks>`+)(?!`)(?P<span>.+?)(?<!`)(?P=ticks)(?!`)"
)
_SHELLS = (None, "", "sh", "bash", "zsh", "shell", "console")
_CHANGE_OF_FOLDER = re.compile(r"(?<![\w./-])(?:cd|pushd)(?![\w./-])[ \t]*([^;&|)`\n]*)")
_UP_TO_OPEN_QUOTE = re.compile(r"""(?s)(?:(?<!\S)#[^\n]*|[^'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")*+""")


def clean(text: str) -> str:
    """Return text that is safe to store: without secrets, colour codes and invisible characters."""
    plain = re.sub(r"\x1b\[[0-9;]*m", "", text.replace("\r\n", "\n"))  # pasted from a terminal, with colours
    return redact(without_invisible(plain)).strip()


def checked(text: str) -> str:
    """Return a lesson's text cleaned. Raise if it is empty or too long."""
    text = clean(text)
    if not text:
        raise ObserverError("A lesson cannot be empty. Say in one sentence what the agent should do or know.")
    if len(text) > MAX_TEXT_CHARS:
        raise ObserverError(
            f"That lesson has {len(text):,} characters. Shorten it to {MAX_TEXT_CHARS:,} at most."
        )
    return text


def masking_note(lesson: Lesson) -> str:
    """Return a warning if a secret was redacted from the lesson."""
    if MASK.encode() not in msgspec.json.encode(lesson):
        return ""
    return (
        f"{MASK} in {lesson.id} replaces what looked like a secret, which is never stored. "
        f"If it was not a secret, reword the lesson with `observer edit {lesson.id}`."
    )


def body(lesson: Lesson, fields: Sequence[LessonField] = TOLD) -> str:
    """Return the text and a line for each of these fields. By default, that is what the agent is told."""
    values = {field.label: getattr(lesson, field.name) for field in fields}
    has_steps = lesson.kind is Kind.WORKFLOW and not lesson.is_skill
    content = split(document(replace(lesson, why="")))[1].strip() if has_steps else lesson.text
    return "\n".join([content, *(f"{label}: {one_line(text)}" for label, text in values.items() if text)])


def scope_line(lesson: Lesson) -> str:
    """Return the "For:" line, without which a scoped lesson would seem to apply everywhere."""
    scope = ", ".join(f"`{one_line(name)}`" for name in (*lesson.when_paths, *lesson.when_commands))
    return f"\nFor: {scope}" if scope else ""


def document(lesson: Lesson) -> str:
    if lesson.document:
        return lesson.document
    if lesson.kind is Kind.WORKFLOW:
        return _skill(lesson)
    return f"---\nid: {lesson.id}\nkind: {lesson.kind}\n---\n{body(lesson)}\n"


def as_given(lesson: Lesson) -> str:
    """Return what the agent gets: a workflow's skill, or any other lesson's body."""
    return document(lesson) if lesson.is_skill else body(lesson)


def adopt(lesson: Lesson, text: str) -> None:
    """Make an edited document the lesson's content."""
    text = clean(text) + "\n"
    front_matter, content = split(text)
    if not front_matter and re.match(r"---[ \t]*\n(?:id|kind|name):", text):
        raise ObserverError("Its front matter is not closed. End it with a line of ---.")
    if lesson.kind is Kind.WORKFLOW:
        checked(content)
        lesson.text = clean(field_text(parse(front_matter), "description")) or lesson.text
    else:
        adopt_body(lesson, content)
    lesson.document = text


def adopt_body(lesson: Lesson, content: str, fields: Sequence[LessonField] = TOLD) -> None:
    lines = content.splitlines()
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    for field in fields:
        note = next((line for line in lines[first + 1 :] if re.match(rf"{field.label}:\s", line)), None)
        setattr(lesson, field.name, clean(note.partition(":")[2]) if note else "")
        if note:
            lines.remove(note)
    lesson.text = checked("\n".join(lines))


def slug(text: str, fallback: str = "lesson") -> str:
    """Return the text's first words in a form that is safe as a file name."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall("[a-z0-9]+", plain)[:6])[:48].strip("-") or fallback


def skill_name(lesson: Lesson) -> str:
    return slug((lesson.route and lesson.route.name) or lesson.english or lesson.text, "workflow")


def missing_from(route: Workflow | None) -> str:
    """Return a sentence on what a workflow lacks to become a skill, if anything."""
    route = route or Workflow()
    needed = {
        "a check that passed": route.check,
        "the failure that it avoids": route.avoids,
        "a dead end that was ruled out": route.dead_end,
    }
    missing = [name for name, value in needed.items() if not value]
    return f"A skill still needs {' and '.join(missing)}." if missing else ""


def _skill(lesson: Lesson) -> str:
    route = lesson.route or Workflow()
    description = one_line(f"{lesson.text} {f'Use when: {lesson.trigger}' if lesson.trigger else ''}")[:1000]
    sections = {
        "Why": lesson.why,
        "Steps": "\n".join(f"{number}. {_code(step)}" for number, step in enumerate(route.steps, 1)),
        "Check": route.check and _code(route.check),
        "The failure this avoids": route.avoids,
        "What did not work": route.dead_end,
    }
    head = f"---\nname: {skill_name(lesson)}\ndescription: {quoted(description)}\n---"
    parts = [head, lesson.text, *(f"## {title}\n\n{text}" for title, text in sections.items() if text)]
    # A redacted credential becomes a reference to its environment variable.
    return re.sub(r"\b([A-Z][A-Z0-9_]+)=[\"']?\[REDACTED\][\"']?", r'\1="$\1"', "\n\n".join(parts)) + "\n"


def _code(command: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", command)), default=0) + 1)
    pad = " " if len(fence) > 1 else ""
    return f"{fence}{pad}{command.replace(chr(10), chr(10) + '   ')}{pad}{fence}"


# Front matter


def split(text: str) -> tuple[str, str]:
    """Return the YAML between two lines of --- at the top of a Markdown text, and what follows it."""
    match = _FRONT_MATTER.match(text)
    return (match[1] or "", text[match.end() :]) if match else ("", text)


def parse(front_matter: str) -> Fields:
    """Read front matter as agents do: they accept values that YAML refuses, such as `globs: *.ts`."""
    import yaml  # it is slow to import, and most commands need none

    # Editors and web pages put tabs and no-break spaces where YAML wants spaces.
    text = re.sub(r"(?m)^[\s-]+", lambda start: start[0].expandtabs(2), front_matter.replace("\u00a0", " "))
    try:
        fields = yaml.load(_ENTRY.sub(_with_quotes, text), yaml.BaseLoader) or {}
        if isinstance(fields, dict):
            return fields
        line = text.strip().partition("\n")[0]
    except (yaml.YAMLError, RecursionError) as error:
        # The scanner stops well after an unclosed quote or a stray line. Its context is where that began.
        name = "context_mark" if isinstance(error, yaml.scanner.ScannerError) else "problem_mark"
        mark = getattr(error, name, None) or getattr(error, "problem_mark", None)
        line = text.split("\n")[mark.line if mark else 0].strip()
    raise ObserverError(f"The YAML is not valid near {line[:80]!r}. Write one `key: value` a line.")


def _with_quotes(entry: re.Match[str]) -> str:
    value = entry["value"]
    if entry["more"].strip() or _YAML_SYNTAX.fullmatch(value):
        return f"{entry['key']} {value}{entry['more']}"
    if len(value) > 1 and value[0] in "\"'" and value[-1] == value[0]:
        try:
            value = json.loads(value)
        except ValueError:  # its inner quotes are not escaped
            value = value[1:-1]
    return f"{entry['key']} {quoted(value)}{entry['more']}"


def quoted(value: object) -> str:
    """Return a value on one line, which YAML and JSON read alike."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufffe\uffff]", lambda match: f"\\u{ord(match[0]):04x}", text)


def field_text(fields: Fields, key: str) -> str:
    value = fields.get(key, "")
    return value.strip() if isinstance(value, str) else ", ".join(field_list(fields, key))


def field_list(fields: Fields, key: str) -> list[str]:
    """Read a list, or a text with commas between its items. A comma within braces belongs to its glob."""
    value = fields.get(key, [])
    if isinstance(value, str):
        value = re.split(r",(?![^{}]*})", re.sub(r"^\[(.*)\]$", r"\1", value))
    return [item.strip() for item in value if isinstance(item, str) and item.strip()]


# Local paths


def without_local_paths(text: str, folders: list[str]) -> str:
    """Remove this machine's paths from a text that others will read, without changing what it does.

    In prose a project's path becomes relative. In a command it becomes a shell expansion.
    """
    folders = [folder for folder in folders if folder.count("/") > 1]
    # Only known home folders: /home/feed may be a URL path.
    named = (re.match(r"/(?:home|Users)/[^/]+", folder) for folder in folders)
    homes = {str(Path.home()), *(match[0] for match in named if match)} - {"/"}
    places = sorted((place for place in {*folders, *homes} if place in text), key=len, reverse=True)
    if not places:
        return text
    commands = [
        code.span("block" if code["fence"] else "span")
        for code in _CODE.finditer(text)
        if code["language"] in _SHELLS
    ]

    def replaced(match: re.Match[str]) -> str:
        place, slash, at = match["place"], match["slash"], match.start("place")
        start, end = next((span for span in commands if span[0] <= at < span[1]), (at, at))
        moves = [move[1].strip() for move in _CHANGE_OF_FOLDER.finditer(text) if move.end() <= at]
        is_command = not re.fullmatch(r"\s*(/[^\s;&|]*)?\s*", text[start:end])  # and not only a path
        if "<<" in text[start:at]:  # a here-document may expand nothing
            return match[0]
        if place in folders and not is_command and not moves:
            is_file_named = slash and re.match(r"[\w.*]", text[match.end() :])
            return match["flag"] + ("" if is_file_named and start == end else f".{slash}")
        if place in folders and _ends_in_repository(place, moves, folders):
            return match["flag"] + _expanded(_ROOT, text[start:at] if start < end else None) + slash
        if home := next((home for home in homes if f"{place}/".startswith(f"{home}/")), None):
            is_plain = not is_command or (not _open_quote(text[start:at]) and not text[start:at][-1:].strip())
            variable = "~" if is_plain and not match["flag"] else _expanded("$HOME", text[start:at])
            return match["flag"] + variable + place.removeprefix(home) + slash
        return match[0]

    alternatives = "|".join(map(re.escape, places))
    pattern = rf"(?<![\w.~])(?P<flag>(?:-[A-Za-z])?)(?P<place>{alternatives})(?P<slash>/|(?![\w-]|\.\w))"
    return re.sub(pattern, replaced, text)


def _ends_in_repository(folder: str, moves: list[str], folders: list[str]) -> bool:
    """Return whether the shell is still in this repository after these `cd` commands."""
    for move in moves:
        if not re.fullmatch(r"[\w./~][\w./ -]*", target := move.strip("'\"")):
            return False
        folder = os.path.normpath(os.path.join(folder, os.path.expanduser(target)))
    top = next((path for path in (Path(folder), *Path(folder).parents) if (path / ".git").exists()), None)
    return str(top) in folders


def _expanded(expression: str, command_so_far: str | None) -> str:
    """Quote the expression so that the shell expands it at that place, to one word."""
    if command_so_far is None:
        return expression
    return {'"': expression, "'": f"'\"{expression}\"'"}.get(_open_quote(command_so_far), f'"{expression}"')


def _open_quote(command_so_far: str) -> str:
    return _UP_TO_OPEN_QUOTE.sub("", command_so_far, count=1)[:1]
