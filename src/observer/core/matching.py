"""Whether a command or a path matches a rule of a guard or of a scope.

Commands match in any of their everyday spellings. Globs do not use fnmatch: it imports re, which would double
the hook's time.
"""

import os

_MAX_BRACES = 3  # pairs in a glob; each multiplies the alternatives

# Before a subcommand, an option in neither set may or may not take the next word as its value.
_TAKE_A_VALUE = "-C -c --prefix --cwd --dir --filter --git-dir --work-tree --namespace --context"
_TAKE_NO_VALUE = "-q --quiet -s --silent -v --verbose -g --global -r --recursive -y --yes --offline --force"
_NEVER_A_VALUE = ("run", "exec", "help")
# The short flags that take a value, which may be joined to them: the n of `git commit -uno` is not a flag.
_VALUE_LETTERS = {
    "git commit": "mFCctuS",
    "git": "mSGXLoeb",
    "curl": "XHdouAFT",
    "pytest": "kmnprWco",
    "make": "jCfI",
    "grep": "efmABC",
    "sed": "efi",
    "tar": "C",
}
_OPTIONAL_VALUE = "uSi"  # only ever joined
# Their long options have one dash, so `-race` is one flag and not four.
_ONE_DASH = ("go", "find", "java", "terraform", "tofu", "xcodebuild", "ffmpeg", "openssl", "gcc", "clang")
# What follows these is a list of targets, files or packages, and not one subcommand.
_TAKE_A_LIST = "make rake mvn gradle gradlew cat rm add install uninstall push"
_SYNONYMS = {
    "rm": {"-R": "-r", "--recursive": "-r", "--force": "-f"},
    "git": {"--force": "-f", "--interactive": "-i"},
    "git commit": {"--no-verify": "-n", "--all": "-a"},
    "git add": {"--all": "-A"},
    "docker compose": {"--volumes": "-v"},
    **{name: {"i": "install", "--global": "-g"} for name in ("npm", "pnpm")},
}


def command_matches(rule: list[str], commands: list[list[str]], without: tuple[str, ...] = ()) -> bool:
    """Return whether one of the commands runs what the rule names, and has none of the words that exempt it.

    Wrappers and runners are skipped, but one that the rule names must be present.
    """
    from observer.core import shell  # here, since an edit needs neither

    for needed, wanted in shell.wrapper_layers(rule)[-1:]:
        for command in commands:
            for before, words in shell.wrapper_layers(command, guessing=True):
                if (
                    _arguments_match(wanted, words)
                    and all(any(word_matches(wrapper, word) for word in before) for wrapper in needed)
                    and not any(
                        all(has(words, [*before, *words], word) for word in exemption.split())
                        for exemption in without
                    )
                ):
                    return True
    return False


def _arguments_match(rule: list[str], words: list[str]) -> bool:
    """`rule` is a program and its subcommands, then flags and words that may appear anywhere after it."""
    program, *arguments = words
    # `python` also matches `python3.12`, but not the other way round: a lesson may ask for the version.
    if not (word_matches(rule[0], program) or rule[0] == program.rstrip("0123456789.") in ("python", "pip")):
        return False
    command = leading(rule)
    positions = _subcommand_positions([program, *command[1:]], arguments)
    if positions is None:
        return False
    # A flag may come before the subcommand, as in `npm -g install`. But there, git has flags of its own.
    first = positions[0] if positions and program == "git" else 0
    rest = [word for index, word in enumerate(arguments) if index >= first and index not in positions]
    return all(has([program, *command[1:]], rest, word) for word in rule[len(command) :])


def required_subcommand(rule: list[str]) -> str:
    """Return the subcommand of a rule without wrappers, if every match spells it out."""
    program, subcommand, *_ = *rule, ""
    has_synonym = subcommand in _SYNONYMS.get(program, {}).values() or "*" in program
    return subcommand if subcommand.isalpha() and not has_synonym else ""


def leading(words: list[str]) -> list[str]:
    """Return the program and its subcommands: the words before the first flag."""
    return words[: next((index for index, word in enumerate(words) if word.startswith("-")), len(words))]


def _subcommand_positions(command: list[str], arguments: list[str]) -> list[int] | None:
    """Return where the command's subcommands are among the arguments, or None if one of them is missing."""
    program, *wanted = command
    synonyms, positions, option = _SYNONYMS.get(program, {}), list[int](), ""
    for index, word in enumerate(arguments):
        if len(positions) == len(wanted):
            break
        subcommand, found = wanted[len(positions)], command[: len(positions) + 1]
        previous, option = option, ""
        if previous in _TAKE_A_VALUE.split():
            continue
        if word.startswith(("-", "+")) and not subcommand.startswith("+"):
            option = word
        elif _is_same(subcommand, word) or synonyms.get(subcommand, subcommand) == synonyms.get(word, word):
            positions.append(index)
        elif not (
            (_may_take_a_value(previous) and word not in _NEVER_A_VALUE)
            or any(name in _TAKE_A_LIST.split() for name in found)
            or (word == "run" and not positions and _runs_scripts(program, subcommand))
        ):
            return None
    return positions if len(positions) == len(wanted) else None


def _is_same(wanted: str, word: str) -> bool:
    """A path is the same with `./` before it or `/` after it."""
    return word_matches(wanted, word) or (bool(word) and os.path.normpath(wanted) == os.path.normpath(word))


def _runs_scripts(program: str, script: str) -> bool:
    """Return whether `PROGRAM SCRIPT` is short for `PROGRAM run SCRIPT`."""
    return program in ("pnpm", "yarn") or (program == "npm" and script in ("test", "start"))


def _may_take_a_value(option: str) -> bool:
    is_complete = "=" in option or option.startswith("--no-") or option in _TAKE_NO_VALUE.split()
    return option.startswith("-") and not is_complete


def has(command: list[str], arguments: list[str], wanted: str) -> bool:
    """Return whether a word or a flag is among the arguments of `command`, a program with its subcommand."""
    program, subcommand = command[0], " ".join(command[:2])
    letters = _VALUE_LETTERS.get(subcommand, _VALUE_LETTERS.get(program, ""))
    flags = _flags(arguments, letters, bundles=program not in _ONE_DASH)
    if not wanted.startswith("-") or wanted in ("-", "--"):
        values = [value.removeprefix("=") for flag, value in flags if value[:1] == "=" or flag[1:] in letters]
        return any(_is_same(wanted, word) for word in arguments + values)
    synonyms = _SYNONYMS.get(program, {}) | _SYNONYMS.get(subcommand, {})
    name, joined, value = wanted.partition("=")
    present = {
        spelling
        for flag, given in flags
        if (word_matches(value, given.removeprefix("=")) if joined else given not in ("=false", "=0"))
        for spelling in (flag, synonyms.get(flag, flag))
    }
    if any(word_matches(synonyms.get(name, name), flag) for flag in present):
        return True
    bundled = _bundled(name, "") if program not in _ONE_DASH and name[1:].isalpha() else ""
    return bundled == name[1:] and all(synonyms.get(f"-{char}", f"-{char}") in present for char in bundled)


def _flags(arguments: list[str], value_letters: str, *, bundles: bool) -> list[tuple[str, str]]:
    """Return each flag with what may be its value: `=value` if it was joined so, or else the next word."""
    found = []
    is_value = False
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word == "--":
            break
        if is_value or not word.startswith("-"):
            is_value = False
            continue
        name, joined, value = word.partition("=")
        found.append((name, joined + value if joined else following))
        if bundles and (letters := _bundled(word, value_letters)):
            found += [(f"-{char}", word[len(letters) + 1 :] or following) for char in letters]
            last = letters[-1]
            is_value = letters == word[1:] and last in value_letters and last not in _OPTIONAL_VALUE
            is_value = is_value and " " in following  # a message that starts with a dash
    return found


def _bundled(word: str, value_letters: str) -> str:
    """Return the short flags in a word such as `-xvf`, `-j4` or `-nm'message'`."""
    letters = ""
    for char in word[1:]:
        if not char.isalpha():
            break
        letters += char
        if char in value_letters:
            return letters
    rest = word[len(letters) + 1 :]
    # Anything longer is one flag with its value, or a long option with one dash.
    return letters if len(letters) <= 5 and (not rest or rest.isdigit()) else letters[:1]


def path_matches(glob: str, path: str, checkout: str) -> bool:
    """Match as in .gitignore: a glob without a slash matches at any depth, and a folder covers its files."""
    path = os.path.normpath(os.path.join(checkout, path))
    return any(_glob_matches(choice, path, checkout) for choice in _alternatives(glob))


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
    return bool(parts) and name_matches(pattern[0], parts[0]) and _parts_match(pattern[1:], parts[1:])


def word_matches(pattern: str, word: str) -> bool:
    """Match a word against a pattern in which `*` matches any characters."""
    if "*" not in pattern:
        return pattern == word
    first, *middle, last = pattern.split("*")
    position, end = len(first), len(word) - len(last)
    if position > end or not word.startswith(first) or not word.endswith(last):
        return False
    for piece in middle:
        if (found := word.find(piece, position, end)) < 0:
            return False
        position = found + len(piece)
    return True


def name_matches(pattern: str, name: str) -> bool:
    """Match a file name against a pattern with `*`, `?` and `[0-9]`. `[id]` matches that very name too."""
    if word_matches(pattern, name):
        return True
    ends = {0} if "?" in pattern or "[" in pattern else set()  # where the pattern so far can end in the name
    while pattern and ends:
        size = max(pattern.find("]", 2), 0) + 1 if pattern[0] == "[" else 1
        token, pattern = pattern[:size], pattern[size:]
        if token == "*":
            ends = set(range(min(ends), len(name) + 1))
        else:
            ends = {end + 1 for end in ends if end < len(name) and _char_matches(token, name[end])}
    return len(name) in ends


def _char_matches(token: str, char: str) -> bool:
    if len(token) == 1:
        return token in ("?", char)
    is_negated = token[1] in "!^"
    listed = token[2:-1] if is_negated else token[1:-1]
    ranges = [(listed[at - 1], listed[at + 1]) for at in range(1, len(listed) - 1) if listed[at] == "-"]
    is_alone = char in listed and (char != "-" or listed.count("-") > len(ranges))
    return is_negated != (is_alone or any(first <= char <= last for first, last in ranges))


def _alternatives(glob: str) -> list[str]:
    """Expand braces, as in `*.{ts,tsx}`."""
    head, _, rest = glob.partition("{")
    choices, closed, tail = rest.partition("}")
    if not closed or "," not in choices or glob.count("{") > _MAX_BRACES:
        return [glob]
    return [head + choice + end for end in _alternatives(tail) for choice in choices.split(",")]


def longest_literal(glob: str) -> str:
    """Return text that every match contains, to rule most paths out quickly."""
    plain = glob.lstrip("~").partition("{")[0].partition("[")[0]
    return max(plain.replace("?", "*").replace("/", "*").split("*"), key=len).strip(".")


def command_problem(rule: str) -> str:
    """Return the remedy if a command that the user typed would match no call, or "" if it is fine."""
    from observer.core import shell

    words = shell.rule_words(rule)
    if not words or words[0].startswith("-"):
        return "Give the leading words of one command, such as 'npm install'."
    for word, following in zip(words, [*words[1:], ""], strict=True):
        last = word.replace("，", ",").replace("、", ",").split(",")
        # A comma may be an option's value, as in `cut -d, -f1`, or join values, as in `get pods,svc`.
        is_value = following.startswith("-") or (not following and (word == "," or word.startswith("-")))
        starts_a_command = last[-1] in (words[0], *shell.RUNNERS) if last[-1] else not is_value
        has_comma = len(last) > 1 and " " not in word
        if (has_comma and (starts_a_command or word == words[0])) or (word == "or" and following):
            return "It is several commands. Give each by itself."
    return ""


def problem(glob: str) -> str:
    """Return why a glob that the user typed would match no file, or "" if it is fine."""
    if any("*" in choice and ("," in choice or " *" in choice) for choice in _alternatives(glob)):
        return f"{glob!r} is several globs. Give each by itself, or write '*.{{ts,tsx}}'."
    if glob.startswith("!") or ".." in glob.split("/") or not glob.strip("./"):
        return (
            f"No file would match {glob!r}. Give a glob from the top of the repository, "
            "such as 'src/generated/**' or '*.lock', or '**' for all."
        )
    return ""
