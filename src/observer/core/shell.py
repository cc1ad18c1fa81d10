"""Splits a command line into the commands that it would run. shlex knows no here-documents, and needs re."""

from observer.core import wrappers

MAX_DEPTH = 20
MAX_CHARS = 100_000


class Unparsable(Exception):
    pass


class Command:
    """One command of a line."""

    __slots__ = ("folder", "outputs", "stdin", "words")

    def __init__(self, folder: str) -> None:
        self.words: list[str] = []  # with its assignments and wrappers; none in `> file`
        self.outputs: list[str] = []  # the files that it is redirected to
        self.stdin = ""  # its here-document or here-string
        self.folder = folder  # where the `cd`s before it lead, as they were written


def parse(line: str, folder: str = "", depth: int = 0) -> list[Command]:
    """Its commands, and those of the scripts that it gives to a shell. Nothing if unparsable."""
    if len(line) > MAX_CHARS:
        return []
    parser = _Parser(line)
    try:
        parser.parse("", folder, depth)
    except Unparsable:
        return []
    found = []
    for command in parser.found:
        if not (layers := wrappers.layers(command.words)):
            command.words = []
        found += [command] * bool(layers or command.outputs)
        if layers and (script := _script(command, layers)):
            outer = command.words[: -len(layers[-1][1])]
            for inner in parse(script, command.folder, depth + 1):
                inner.words = inner.words and outer + inner.words
                found.append(inner)
    return found


def invocations(line: str) -> list[list[str]]:
    """The words of each command, with its assignments and wrappers. Nothing if unparsable."""
    return [command.words for command in parse(line) if command.words]


def joined(folder: str, name: str) -> str:
    """A path as it is written after `cd folder`."""
    return f"{folder}/{name}" if folder and not name.startswith(("/", "~", "$")) else name


def commands(line: str) -> list[list[str]]:
    """The words of each command, without assignments, wrappers and redirections. Nothing if unparsable."""
    unwrapped = (wrappers.layers(words, runners=False)[-1][1] for words in invocations(line))
    return [words for words in unwrapped if words[0] not in wrappers.WRAPPERS or words[0] == "command"]


def rule_words(text: str) -> list[str]:
    """The words of a guard's or a scope's command. Nothing unless the text is exactly one command."""
    found = invocations(text)
    return found[0] if len(found) == 1 or (len(found) == 2 and found[0][0] == "eval") else []


def _script(command: Command, layers: list[wrappers.Layer]) -> str:
    """The command line that a command is given to run, if any."""
    program, *arguments = layers[-1][1]
    # `rtk test "npm test"` and `watch 'make test'` take a whole line as one word.
    if len(layers) > 1 and not arguments and " " in command.words[-1]:
        return command.words[-1]
    if program == "eval":
        return " ".join(arguments)
    if program not in wrappers.SHELLS:
        return ""
    scripts = [word for index, word in enumerate(arguments[1:]) if _is_c_option(arguments[index])]
    return scripts[0] if scripts else "" if "-n" in arguments else command.stdin


def _is_c_option(word: str) -> bool:
    return word.startswith("-") and word[1:].isalpha() and "c" in word


def _folder_after(command: Command) -> str:
    if "cd" not in command.words and "pushd" not in command.words and "popd" not in command.words:
        return command.folder
    program, *arguments = wrappers.layers(command.words)[0][1]
    if program == "popd" or (program == "cd" and arguments == ["-"]):
        return "$OLDPWD"
    return joined(command.folder, ["~", *arguments][-1]) if program in ("cd", "pushd") else command.folder


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.found: list[Command] = []
        self.here_documents: list[tuple[str, Command]] = []  # each with the word that ends it

    def parse(self, closer: str, folder: str, depth: int) -> None:
        """Read commands up to `closer`, or to the end if it is empty."""
        if depth > MAX_DEPTH:
            raise Unparsable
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
            raise Unparsable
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
                    raise Unparsable
                parts.append(text[start : self.at])
                self.at += 1
            elif char == "`" or (char == "$" and text.startswith("(", self.at)):
                self.at += char == "$"
                self.parse("`" if char == "`" else ")", folder, depth + 1)
                *asking, program = self.found[-1].words or [""]
                parts.append(program if asking in (["which"], ["command", "-v"]) else "$()")
            else:
                parts.append(char)
        if quoted:
            raise Unparsable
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
