"""What a transcript tells of the repository that it ran in."""

import re

from msgspec import Struct

from observer.core.project import normal_origin
from observer.core.redact import redact

_ELSEWHERE = re.compile(r"(?:^|[\s;&(])(?:cd|pushd|ssh|-C|-R|--repo|--git-dir|clone)[\s=]")
_COMMITTED = re.compile(r"^\[\S+(?: HEAD| \(root-commit\))? ([0-9a-f]{7,64})\] ", re.MULTILINE)
_LOGGED = re.compile(r"^(?:commit |[*| ]*)([0-9a-f]{7,64})\b", re.MULTILINE)
_REMOTE = re.compile(r"^(?:To |origin\s+)(\S+[:/]\S+)(?: \(push\))?$", re.MULTILINE)
_PULL_REQUEST = re.compile(r"^(https://\S+?)/(?:pull|-/merge_requests)/\d+$", re.MULTILINE)
_SEARCHED_CHARS = 4000
_HASH = re.compile(r"[0-9a-f]{7,64}")
# A line of a listing may also start with a mere number or word.
_SURE_HASH = re.compile(rf"(?=.*\d)(?=.*[a-f]){_HASH.pattern}")
_ORIGIN, _COMMIT, _LOGGED_COMMIT = "origin", "commit", "logged"


class Clues(Struct):
    origins: set[str] = set()
    commits: set[str] = set()  # that it made, or started from
    logged: set[str] = set()  # commits that it saw listed
    branches: set[str] = set()
    files: set[str] = set()  # that it read or edited

    @classmethod
    def of_stored(cls, pairs: set[tuple[str, str]]) -> "Clues":
        kinds = (_ORIGIN, _COMMIT, _LOGGED_COMMIT)
        return cls(*({value for kind, value in pairs if kind == wanted} for wanted in kinds))

    def note_command(self, command: str, output: str) -> None:
        if ("git " not in command and "gh " not in command) or _ELSEWHERE.search(command):
            return
        output = f"{output[:_SEARCHED_CHARS]}\n{output[-_SEARCHED_CHARS:]}"
        if "commit" in command:
            self.commits.update(_COMMITTED.findall(output))
        if " log" in command or "rev-parse" in command:
            self.logged.update(_LOGGED.findall(output)[:10])
        if "push" in command or "remote" in command:
            self.origins.update(map(normal_origin, _REMOTE.findall(output)))
        if "pr create" in command:
            self.note_pull_request(output)

    def note_pull_request(self, text: str) -> None:
        self.origins.update(map(normal_origin, _PULL_REQUEST.findall(text)))

    def add(self, other: "Clues") -> None:
        for name in self.__struct_fields__:
            getattr(self, name).update(getattr(other, name))

    def known_origins(self) -> set[str]:
        """Those that mean the same in any folder."""
        return {redact(one) for one in self.origins if one and not one.startswith(".")}

    def identifying(self) -> list[tuple[str, str]]:
        """The kind and value of those that are stored: they can tell one repository without its help."""
        return [
            *((_COMMIT, one) for one in self.commits if _HASH.fullmatch(one)),
            *((_LOGGED_COMMIT, one) for one in self.logged if _SURE_HASH.fullmatch(one)),
            *((_ORIGIN, one) for one in self.known_origins()),
        ]
