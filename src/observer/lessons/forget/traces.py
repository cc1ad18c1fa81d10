"""The words of what is being forgotten, and the files in our home that may still hold them."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from observer.core import files
from observer.core.project import locate
from observer.store.store import Store

# Shorter text turns up in unrelated messages by chance.
DISTINCTIVE_CHARS = 12
_MARKS = dict.fromkeys(map(ord, "`\"'‘’“”*\\"))


class Words:
    """Finds any of several texts, whatever their case, spacing and quotation marks."""

    def __init__(self, texts: Iterable[str]) -> None:
        plain = (_plain(text).rstrip(".!。") for text in texts)
        distinctive = (text for text in plain if len(text.encode()) >= DISTINCTIVE_CHARS)
        # A match has all of a text's characters and inner words. Its outer words may be parts of longer ones.
        pieces = {text: {*text, *text.split()[1:-1]} for text in distinctive}
        counts = Counter(piece for own in pieces.values() for piece in own)
        # A project has thousands of texts, so each is tried only where its rarest piece is.
        self._by_piece: dict[str, list[str]] = defaultdict(list)
        for text, own in pieces.items():
            self._by_piece[min(own, key=lambda piece: (counts[piece], -len(piece)))].append(text)

    def __bool__(self) -> bool:
        return bool(self._by_piece)

    def are_in(self, text: str) -> bool:
        plain = _plain(text) if self else ""
        present = self._by_piece.keys() & {*plain, *plain.split()}
        return any(one in plain for piece in present for one in self._by_piece[piece])

    def are_within(self, value: object) -> bool:
        """Whether they are in any string of a record, at any depth."""
        return self.are_in(" ".join(_strings(msgspec.to_builtins(value))))


class _Logged(Struct):
    session: str = ""
    cwd: str = ""


def filter_observations(store: Store, words: Words, sessions: list[str], project_id: str | None) -> None:
    names = {session.removeprefix("session-") for session in sessions}

    @cache
    def is_in_project(folder: str) -> bool:
        project = store.projects.find(locate(folder)) if project_id and folder else None
        return project is not None and project.id == project_id

    def is_forgotten(line: bytes) -> bool:
        try:
            logged = msgspec.json.decode(line, type=_Logged)
        except ValueError:
            text = line.decode(errors="replace")
            return words.are_in(text) or any(name in text for name in names)
        return (
            logged.session.removeprefix("session-") in names
            or is_in_project(logged.cwd)
            or (bool(words) and words.are_within(msgspec.json.decode(line)))
        )

    for log in observation_logs(store):
        files.replace(log, _without_lines(log, is_forgotten))


def observation_logs(store: Store) -> list[Path]:
    return [log for log in (store.home.observations, store.home.rotated_observations) if log.exists()]


def sweep_home(store: Store, words: Words, lesson_ids: Iterable[str]) -> None:
    """Delete the lessons' drafts and backups, the database's backups, and what else holds the words."""
    home = store.home
    for folder in (parent / one for one in lesson_ids for parent in (home.drafts, home.backups)):
        if folder.exists():
            shutil.rmtree(folder)
    # A note for the user may give only the start of a lesson. A crash leaves half-written files.
    for path in (*home.backups.glob("observer-*"), *home.notes.glob("*")):
        path.unlink(missing_ok=True)
    drafts = (path for path in home.drafts.glob("*/*") if not store.lessons.get(path.parent.name))
    for path in (*drafts, *home.backups.glob("*/*"), *home.root.rglob(".*.tmp")) if words else ():
        if path.is_file() and words.are_in(path.read_text(errors="replace")):
            path.unlink(missing_ok=True)
    for log in home.log.parent.glob("*") if words else ():
        kept = _without_lines(log, lambda line: words.are_in(line.decode(errors="replace")))
        if len(kept) < log.stat().st_size:
            log.write_bytes(kept)  # in place: the daemon holds it open


def _without_lines(path: Path, is_forgotten: Callable[[bytes], bool]) -> bytes:
    return b"".join(line for line in path.read_bytes().splitlines(True) if not is_forgotten(line))


def _plain(text: str) -> str:
    return " ".join(text.translate(_MARKS).casefold().split())


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
