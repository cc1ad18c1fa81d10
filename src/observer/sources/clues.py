"""What a transcript tells of the repository that it ran in. Clues are compared, and never stored."""

import re

from msgspec import Struct

from observer.core.project import normal_origin

_ELSEWHERE = re.compile(r"(?:^|[\s;&(])(?:cd|pushd|ssh|-C|-R|--repo|--git-dir|clone)[\s=]")
_COMMITTED = re.compile(r"^\[\S+(?: HEAD| \(root-commit\))? ([0-9a-f]{7,64})\] ", re.MULTILINE)
_LOGGED = re.compile(r"^(?:commit |[*| ]*)([0-9a-f]{7,64})\b", re.MULTILINE)
_REMOTE = re.compile(r"^(?:To |origin\s+)(\S+[:/]\S+)(?: \(push\))?$", re.MULTILINE)
_PULL_REQUEST = re.compile(r"^(https://\S+?)/(?:pull|-/merge_requests)/\d+$", re.MULTILINE)
_SEARCHED_CHARS = 4000


class Clues(Struct):
    origins: set[str] = set()
    commits: set[str] = set()  # that it made, or started from
    logged: set[str] = set()  # commits that it saw listed
    branches: set[str] = set()
    files: set[str] = set()  # that it read or edited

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
