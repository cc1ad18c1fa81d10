"""Splits a command line into the commands that it would run. shlex lacks here-documents, and needs re."""

import os

_MAX_DEPTH = 20
_MAX_CHARS = 100_000
_KEYWORDS = frozenset(["if", "then", "else", "elif", "do", "while", "until", "!", "{", "}"])
_SHELLS = frozenset(["sh", "bash", "zsh", "dash"])
# Programs that run the rest of their line, each with its options that take a value.
WRAPPERS = {
    "sudo": "-u -g -h -p -C -D --user --group",
    "doas": "-u",
    "env": "-u -C --unset --chdir",
    "time": "-f -o",
    "nice": "-n",
    "timeout": "-s -k --signal --kill-after",
    "xargs": "-n -I -P -L -d -s -a",
    "nohup": "",
    "exec": "",
    "command": "",
    "stdbuf": "",
    "setsid": "",
    "caffeinate": "-t -w",
    **dict.fromkeys(("rtk", "snip", "tokf", "chronic", "unbuffer"), ""),  # they filter its output
}
# The words with which such a filter takes any command, as in `rtk proxy git push`.
_FILTER_VERBS = {
    "rtk": ("proxy", "run", "err", "test", "summary"),
    "snip": ("proxy", "run"),
    "tokf": ("run",),
}
# Programs such as npx or `uv run`, each with the words that make it run another. With none, it always does.
RUNNERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("npx", "pnpx", "bunx", "uvx", "cross-env", "dotenv", "watch", *_SHELLS), ()),
    **dict.fromkeys(("uv", "poetry", "pipenv", "pipx", "pdm", "hatch", "rye", "pixi", "conda"), ("run",)),
    **dict.fromkeys(("npm", "bun", "bundle", "mise"), ("exec", "x")),
    **dict.fromkeys(("pnpm", "yarn"), ("exec", "dlx")),
    "python": ("-m",),
    "find": ("-exec", "-execdir"),
}
_RUNNER_VALUES = """
-p --package --spec --python --with --with-requirements --from --group --extra --project --directory
--env-file -C --dir --cwd --prefix --filter -F --workspace -n --name -e -W -X
"""
_RUN_ANY_BINARY = ("pnpm", "yarn")  # `yarn jest` is `yarn exec jest`
# Editors that rewrite their files with -i, each with the letters of its options that give the script.
_IN_PLACE = {"sed": "ef", "gsed": "ef", "perl": "eE"}

# What precedes a program (assignments, wrappers and their options), and its own words.
Layer = tuple[list[str], list[str]]


class _Unparsable(Exception):
    pass


class Command:
    """One command of a line."""

    def __init__(self, folder: str) -> None:
        self.words: list[str] = []  # with its assignments and wrappers; none in `> file`
        self.outputs: list[str] = []  # the files that it is redirected to
        self.stdin = ""  # its here-document or here-string
        self.folder = folder  # where the `cd`s before it lead, as they were written

    def resolve(self, word: str, start: str) -> str:
        """Return a word's full path, in a line that began in `start`, or "" if only the shell can know it."""
        path = os.path.expanduser(_joined(self.folder, word).replace("\0", ""))
        if path.startswith("$"):
            variable, slash, rest = path.partition("/")
            name = variable.strip("${}").removeprefix("env:")
            if name == "OLDPWD" or not (value := start if name == "PWD" else os.environ.get(name)):
                return ""
            path = value + slash + rest
        return os.path.normpath(os.path.join(start, path))

    def written(self, start: str) -> list[str]:
        """Return the files that it writes: by redirection, or with `tee`, `sed -i`, `cp` and their like."""
        program, *arguments = wrapper_layers(self.words)[-1][1] if self.words else [""]
        operands = [word for word in arguments if not word.startswith("-")]
        names = list(self.outputs)
        if program == "tee":
            names += operands
        elif program.lower() in ("set-content", "add-content", "out-file", "tee-object"):
            named = [word for at, word in enumerate(arguments[1:]) if arguments[at].lower().endswith("path")]
            names += named or operands[:1]
        elif program in _IN_PLACE:
            names += _edited_in_place(arguments, _IN_PLACE[program])
        elif program in ("cp", "mv") and len(operands) > 1 and "-t" not in arguments:
            *sources, target = operands
            is_folder = os.path.isdir(self.resolve(target, start))
            names += [f"{target}/{os.path.basename(file)}" for file in sources] if is_folder else [target]
        paths = (self.resolve(name, start) for name in names if name)
        return [path for path in paths if path and not path.startswith("/dev/")]


def parse(line: str, folder: str = "", depth: int = 0) -> list[Command]:
    """Return a line's commands and those of the scripts that it gives to a shell, or [] if unparsable."""
    if len(line) > _MAX_CHARS:
        return []
    parser = _Parser(line)
    try:
        parser.parse("", folder, depth)
    except _Unparsable:
        return []
    found = []
    for command in parser.found:
        if not (layers := wrapper_layers(command.words)):
            command.words = []
        if layers or command.outputs:
            found.append(command)
        if layers and (script := _script(command, layers)):
            outer = command.words[: -len(layers[-1][1])]
            for inner in parse(script, command.folder, depth + 1):
                inner.words = inner.words and outer + inner.words
                found.append(inner)
    return found


def invocations(line: str) -> list[list[str]]:
    """Return the words of each command in a line, with its assignments and wrappers."""
    return [command.words for command in parse(line) if command.words]


def _joined(folder: str, name: str) -> str:
    """Return a path as it is written after `cd folder`."""
    return f"{folder}/{name}" if folder and not name.startswith(("/", "~", "$")) else name


def commands(line: str) -> list[list[str]]:
    """Return the words of each command in a line, without assignments, wrappers and redirections."""
    unwrapped = (wrapper_layers(words, runners=False)[-1][1] for words in invocations(line))
    return [words for words in unwrapped if words[0] not in WRAPPERS or words[0] == "command"]


def rule_words(text: str) -> list[str]:
    """Return the words of a guard's or a scope's command, or [] unless the text is exactly one command."""
    found = invocations(text)
    return found[0] if len(found) == 1 or (len(found) == 2 and found[0][0] == "eval") else []


def _script(command: Command, layers: list[Layer]) -> str:
    """Return the command line that a command is given to run, if any."""
    program, *arguments = layers[-1][1]
    # `rtk test "npm test"` and `watch 'make test'` take a whole line as one word.
    if len(layers) > 1 and not arguments and " " in command.words[-1]:
        return command.words[-1]
    if program == "eval":
        return " ".join(arguments)
    if program not in _SHELLS:
        return ""
    scripts = [word for index, word in enumerate(arguments[1:]) if _is_c_option(arguments[index])]
    return scripts[0] if scripts else "" if "-n" in arguments else command.stdin


def _is_c_option(word: str) -> bool:
    return word.startswith("-") and word[1:].isalpha() and "c" in word


def _folder_after(command: Command) -> str:
    if {"cd", "pushd", "popd"}.isdisjoint(command.words):
        return command.folder
    program, *arguments = wrapper_layers(command.words)[0][1]
    if program == "popd" or (program == "cd" and arguments == ["-"]):
        return "$OLDPWD"
    return _joined(command.folder, ["~", *arguments][-1]) if program in ("cd", "pushd") else command.folder


def wrapper_layers(words: list[str], *, runners: bool = True, guessing: bool = False) -> list[Layer]:
    """Return each program that a command starts, outermost first: `sudo npx jest` has three.

    With `guessing`, the word after `pnpm` or `yarn` counts as a program, though it may be a subcommand.
    """
    found: list[Layer] = []
    before: list[str] = []
    index = 0
    while index < len(words) and len(found) < 20:
        word = words[index]
        if word in _KEYWORDS or ("=" in word and word.partition("=")[0].isidentifier()):
            before = before if word in _KEYWORDS else [*before, word]
            index += 1
            continue
        program, rest = word.rpartition("/")[2], words[index + 1 :]
        if runners and found and not word.startswith(("/", ".")):
            program = program[:1] + program[1:].partition("@")[0]  # prisma@latest
        if "/" in word:
            # A rule that names a program by its path needs any path, or that very one if it is absolute.
            before = [*before, "/", word] if word.startswith("/") else [*before, "/"]
        found.append((before, [program, *rest]))
        program = "python" if program.rstrip("0123456789.") == "python" else program
        start = _wrapped_start(program, rest) if program in WRAPPERS else None
        if runners and program in RUNNERS:
            start = _run_start(program, rest, guessing)
        if start is None:
            break
        before = [*before, program, *(option for option in rest[:start] if not option[:1].isdigit())]
        index += 1 + start
    return found


def _wrapped_start(program: str, rest: list[str]) -> int | None:
    if program == "command" and rest[:1] in (["-v"], ["-V"]):
        return None
    start = _after_options(rest, 0, WRAPPERS[program])
    if start < len(rest) and rest[start] in _FILTER_VERBS.get(program, ()):
        return _after_options(rest, start + 1, "")
    return start + 1 if program == "timeout" else start  # after its duration


def _run_start(program: str, rest: list[str], guessing: bool) -> int | None:
    verbs = RUNNERS[program]
    if program == "find":
        return next((index + 1 for index, word in enumerate(rest) if word in verbs), None)
    if program in _SHELLS and rest[:1] and rest[0].startswith("-"):
        return None  # a script in a string is split by the parser, and `sh -n` runs nothing
    index = _after_options(rest, 0, _RUNNER_VALUES, verbs)
    if program == "uv" and rest[index : index + 1] == ["tool"]:
        index += 1
    if not verbs:
        return index
    if index < len(rest) and rest[index] in verbs:
        if program == "mise" and "--" in rest:
            return rest.index("--") + 1
        return _after_options(rest, index + 1, _RUNNER_VALUES)
    return index if guessing and program in _RUN_ANY_BINARY else None


def _after_options(words: list[str], index: int, with_values: str, until: tuple[str, ...] = ()) -> int:
    while index < len(words) and words[index].startswith("-") and words[index] not in until:
        index += 2 if words[index] in with_values.split() else 1
    return index


def _edited_in_place(arguments: list[str], script_letters: str) -> list[str]:
    is_in_place, has_script, files = False, False, []
    words = iter(arguments)
    for word in words:
        if word.startswith("--"):
            is_in_place |= word.startswith("--in")
            has_script |= word.startswith(("--expression", "--file"))
            if word in ("--expression", "--file"):
                next(words, "")
        elif word.startswith("-"):
            # The i is followed by a backup suffix. The i of `perl -Mstrict` or `-Ilib` is not an option.
            letters, has_i, _ = word.partition("M")[0].partition("I")[0].partition("i")
            is_in_place |= bool(has_i)
            if not has_i and letters[-1] in script_letters:
                has_script = True
                next(words, "")
        elif word:  # macOS writes `-i ''`
            files.append(word)
    return (files if has_script else files[1:]) if is_in_place else []


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.found: list[Command] = []
        self.here_documents: list[tuple[str, Command]] = []  # each with the word that ends it

    def parse(self, closer: str, folder: str, depth: int) -> None:
        """Read commands up to `closer`, or to the end if it is empty."""
        if depth > _MAX_DEPTH:
            raise _Unparsable
        text, command = self.text, Command(folder)
        is_arithmetic = text.endswith("((", 0, self.at)
        while self.at < len(text):
            char = text[self.at]
            if char in " \t\r":
                self.at += 1
            elif text.startswith("\\\n", self.at):
                self.at += 2
            elif char == "#":
                self._skip_to("\n")
            elif char in "<>" or text.startswith("&>", self.at):
                self._redirection(command, closer, depth)
                if is_arithmetic or "[[" in command.words:  # there, > compares
                    command.outputs = []
            elif char == closer or char in ";&|\n()":
                self.found.append(command)
                command = Command(_folder_after(command))
                self.at += 1
                if char == closer:
                    return
                if char == "(":
                    self.parse(")", command.folder, depth + 1)
                elif char == "\n":
                    self._read_here_documents()
            else:
                word = self._word(closer, command.folder, depth)
                if not (word.isdigit() and text[self.at : self.at + 1] in ("<", ">")):
                    command.words.append(word)
        if closer:
            raise _Unparsable
        self.found.append(command)

    def _redirection(self, command: Command, closer: str, depth: int) -> None:
        start = self.at
        while self.text[self.at : self.at + 1] in ("<", ">", "&") or self.text.startswith(">|", self.at - 1):
            self.at += 1
        operator = self.text[start : self.at]
        while self.text[self.at : self.at + 1] in ((" ", "\t", "-") if operator == "<<" else (" ", "\t")):
            self.at += 1
        if self.text.startswith("(", self.at):
            self.at += 1
            self.parse(")", command.folder, depth + 1)
            return
        word = self._word(closer, command.folder, depth)
        if operator == "<<":
            self.here_documents.append((word, command))
        elif operator == "<<<":
            command.stdin = word
        elif ">" in operator and word and not (operator == ">&" and (word.isdigit() or word == "-")):
            command.outputs.append(word)

    def _word(self, closer: str, folder: str, depth: int) -> str:
        text = self.text
        parts = []
        quoted = False
        while self.at < len(text):
            char = text[self.at]
            if not quoted and (char in " \t\r\n;&|()<>" or char == closer):
                break
            self.at += 1
            if char == '"':
                quoted = not quoted
            elif char == "\\":
                parts.append(text[self.at : self.at + 1].strip("\n"))
                self.at += 1
            elif char == "'" and not quoted:
                start = self.at
                takes_escapes = text.endswith("$'", 0, start)
                while self.at < len(text) and text[self.at] != "'" and takes_escapes:
                    self.at += 2 if text[self.at] == "\\" else 1
                if not self._skip_to("'"):
                    raise _Unparsable
                parts.append(text[start : self.at])
                self.at += 1
            elif char == "`" or (char == "$" and text.startswith("(", self.at)):
                self.at += 1 if char == "$" else 0
                self.parse("`" if char == "`" else ")", folder, depth + 1)
                *asking, program = self.found[-1].words or [""]
                parts.append(program if asking in (["which"], ["command", "-v"]) else "$()")
            else:
                parts.append(char)
        if quoted:
            raise _Unparsable
        return "".join(parts)

    def _skip_to(self, char: str) -> bool:
        found = self.text.find(char, self.at)
        self.at = len(self.text) if found < 0 else found
        return found >= 0

    def _read_here_documents(self) -> None:
        for end, command in self.here_documents:
            first = start = self.at
            while self.at < len(self.text):
                self._skip_to("\n")
                self.at += 1
                if self.text[start : self.at].strip() == end:
                    break
                start = self.at
            command.stdin = self.text[first:start]
        self.here_documents = []
