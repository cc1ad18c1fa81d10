"""Splits a command line into the commands that it would run. shlex knows no here-documents, and needs re."""

from observer.core import wrappers

MAX_DEPTH = 20
MAX_CHARS = 100_000


class Unparsable(Exception):
    pass


def invocations(line: str, depth: int = 0) -> list[list[str]]:
    """The words of each command, with its assignments and wrappers. Nothing if unparsable."""
    if len(line) > MAX_CHARS:
        return []
    parser = _Parser(line)
    try:
        parser.parse("", depth)
    except Unparsable:
        return []
    found = []
    for words in parser.found:
        if not (layers := wrappers.layers(words)):
            continue
        found.append(words)
        innermost = layers[-1][1]
        if innermost[0] in wrappers.SHELLS:
            scripts = [word for index, word in enumerate(innermost[1:]) if _is_c_option(innermost[index])]
            outer = words[: -len(innermost)]
            found += [outer + inner for inner in invocations(scripts[0], depth + 1)] if scripts else []
    return found


def commands(line: str) -> list[list[str]]:
    """The words of each command, without assignments, wrappers and redirections. Nothing if unparsable."""
    unwrapped = (wrappers.layers(words, runners=False)[-1][1] for words in invocations(line))
    return [words for words in unwrapped if words[0] not in wrappers.WRAPPERS or words[0] == "command"]


def rule_words(text: str) -> list[str]:
    """The words of a guard's or a scope's command. Nothing unless the text is exactly one command."""
    found = invocations(text)
    return found[0] if len(found) == 1 else []


def _is_c_option(word: str) -> bool:
    return word.startswith("-") and word[1:].isalpha() and "c" in word


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.found: list[list[str]] = []
        self.here_documents: list[str] = []

    def parse(self, closer: str, depth: int) -> None:
        """Read commands up to `closer`, or to the end if it is empty."""
        if depth > MAX_DEPTH:
            raise Unparsable
        text = self.text
        words: list[str] = []
        while self.at < len(text):
            char = text[self.at]
            if char in " \t\r":
                self.at += 1
            elif text.startswith("\\\n", self.at):
                self.at += 2
            elif char == "#":
                self._skip_to("\n")
            elif char in "<>" or text.startswith("&>", self.at):
                self._redirection(closer, depth)
            elif char == closer or char in ";&|\n()":
                self.found.append(words)
                words = []
                self.at += 1
                if char == closer:
                    return
                if char == "(":
                    self.parse(")", depth + 1)
                elif char == "\n":
                    self._skip_here_documents()
            else:
                word = self._word(closer, depth)
                if not (word.isdigit() and text[self.at : self.at + 1] in ("<", ">")):
                    words.append(word)
        if closer:
            raise Unparsable
        self.found.append(words)

    def _redirection(self, closer: str, depth: int) -> None:
        start = self.at
        while self.text[self.at : self.at + 1] in ("<", ">", "&"):
            self.at += 1
        is_here_document = self.text[start : self.at] == "<<"
        while self.text[self.at : self.at + 1] in ((" ", "\t", "-") if is_here_document else (" ", "\t")):
            self.at += 1
        if self.text.startswith("(", self.at):
            self.at += 1
            self.parse(")", depth + 1)
        elif is_here_document:
            self.here_documents.append(self._word(closer, depth))
        else:
            self._word(closer, depth)

    def _word(self, closer: str, depth: int) -> str:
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
                if not self._skip_to("'"):
                    raise Unparsable
                parts.append(text[start : self.at])
                self.at += 1
            elif char == "`" or (char == "$" and text.startswith("(", self.at)):
                self.at += char == "$"
                self.parse("`" if char == "`" else ")", depth + 1)
                parts.append("$()")
            else:
                parts.append(char)
        if quoted:
            raise Unparsable
        return "".join(parts)

    def _skip_to(self, char: str) -> bool:
        found = self.text.find(char, self.at)
        self.at = len(self.text) if found < 0 else found
        return found >= 0

    def _skip_here_documents(self) -> None:
        for end in self.here_documents:
            while self.at < len(self.text):
                start = self.at
                self._skip_to("\n")
                self.at += 1
                if self.text[start : self.at].strip() == end:
                    break
        self.here_documents = []
