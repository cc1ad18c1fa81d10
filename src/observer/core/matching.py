"""Whether a command or a path meets a rule of a guard or of a scope."""

import os

from observer.core import globs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def command_matches(rule: list[str], commands: list[list[str]], without: "Sequence[str]" = ()) -> bool:
    """Whether one of the commands runs what the rule names, and has none of the words that excuse it.

    Wrappers and runners are looked through. One that the rule names has to be there.
    """
    from observer.core import arguments, wrappers  # here, since an edit needs neither

    for needed, wanted in wrappers.layers(rule)[-1:]:
        for command in commands:
            for before, words in wrappers.layers(command, guessing=True):
                if (
                    arguments.match(wanted, words)
                    and all(any(globs.word_matches(one, word) for word in before) for one in needed)
                    and not any(
                        all(arguments.has(words, [*before, *words], word) for word in excuse.split())
                        for excuse in without
                    )
                ):
                    return True
    return False


def path_matches(glob: str, path: str, checkout: str) -> bool:
    """As in .gitignore: a glob without a slash matches at any depth, and a folder covers what is in it."""
    path = os.path.normpath(os.path.join(checkout, path))
    return any(_glob_matches(one, path, checkout) for one in globs.alternatives(glob))


def _glob_matches(glob: str, path: str, checkout: str) -> bool:
    glob = os.path.expanduser(glob).rstrip("/")
    if glob.startswith("/") and _parts_match(glob.split("/"), path.split("/")):
        return True
    if not path.startswith(checkout + "/"):
        return False
    pattern = glob.removeprefix("./").lstrip("/").split("/") if "/" in glob else ["**", glob]
    return _parts_match(pattern, path[len(checkout) + 1 :].split("/"))


def _parts_match(pattern: list[str], parts: list[str]) -> bool:
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_parts_match(pattern[1:], parts[skip:]) for skip in range(len(parts)))
    return bool(parts) and globs.name_matches(pattern[0], parts[0]) and _parts_match(pattern[1:], parts[1:])
