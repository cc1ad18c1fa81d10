"""The files that a shell command writes, as far as its words tell. The hook imports this."""

import os

from observer.core import shell, wrappers
from observer.core.shell import Command

# Editors that rewrite their files with -i, each with the letters of its options that give the script.
_IN_PLACE = {"sed": "ef", "gsed": "ef", "perl": "eE"}


def resolved(command: Command, word: str, start: str) -> str:
    """A word's full path, in a line that began in `start`. Nothing if only the shell can know it."""
    path = os.path.expanduser(shell.joined(command.folder, word).replace("\0", ""))
    if path.startswith("$"):
        variable, slash, rest = path.partition("/")
        name = variable.strip("${}").removeprefix("env:")
        if name == "OLDPWD" or not (value := start if name == "PWD" else os.environ.get(name)):
            return ""
        path = value + slash + rest
    return os.path.normpath(os.path.join(start, path))


def written(command: Command, start: str) -> list[str]:
    """Where it is redirected to, and the files of `tee`, `sed -i`, `cp` and their like."""
    program, *arguments = wrappers.layers(command.words)[-1][1] if command.words else [""]
    operands = [word for word in arguments if not word.startswith("-")]
    names = list(command.outputs)
    if program == "tee":
        names += operands
    elif program.lower() in ("set-content", "add-content", "out-file", "tee-object"):
        named = [word for at, word in enumerate(arguments[1:]) if arguments[at].lower().endswith("path")]
        names += named or operands[:1]
    elif program in _IN_PLACE:
        names += _edited_in_place(arguments, _IN_PLACE[program])
    elif program in ("cp", "mv") and len(operands) > 1 and "-t" not in arguments:
        *sources, target = operands
        is_folder = os.path.isdir(resolved(command, target, start))
        names += [f"{target}/{os.path.basename(one)}" for one in sources] if is_folder else [target]
    paths = (resolved(command, name, start) for name in names if name)
    return [path for path in paths if path and not path.startswith("/dev/")]


def _edited_in_place(arguments: list[str], script_letters: str) -> list[str]:
    is_in_place, has_script, files = False, False, []
    words = iter(arguments)
    for word in words:
        if word.startswith("--"):
            is_in_place |= word.startswith("--in")
            has_script |= word.startswith(("--expression", "--file"))
            takes_next = word in ("--expression", "--file")
        elif word.startswith("-"):
            # What follows the i is the suffix of a backup. The i of `perl -Mstrict` or `-Ilib` is no option.
            letters, has_i, _ = word.partition("M")[0].partition("I")[0].partition("i")
            is_in_place |= bool(has_i)
            takes_next = not has_i and letters[-1] in script_letters
            has_script |= takes_next
        else:
            takes_next = False
            files += [word] * bool(word)  # macOS writes `-i ''`
        if takes_next:
            next(words, "")
    return files[not has_script :] if is_in_place else []
