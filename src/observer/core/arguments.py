"""Whether a program's arguments hold the words of a rule, in any of their everyday spellings."""

from observer.core.globs import word_matches

# Before a subcommand, an option in neither set may or may not take the next word as its value.
_TAKE_A_VALUE = "-C -c -n --prefix --cwd --dir --filter --git-dir --work-tree --namespace --context"
_TAKE_NO_VALUE = "-q --quiet -s --silent -v --verbose -g --global -r --recursive -y --yes --offline --force"
_NEVER_A_VALUE = ("run", "exec", "help")
# The short flags that take a value, which may be joined to them: the n of `git commit -uno` is no flag.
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
_SYNONYMS = {
    "rm": {"-R": "-r", "--recursive": "-r", "--force": "-f"},
    "git commit": {"--no-verify": "-n", "--all": "-a"},
    "git push": {"--force": "-f"},
    "git add": {"--all": "-A", "--force": "-f"},
    "npm": {"i": "install", "--global": "-g"},
    "pnpm": {"i": "install", "--global": "-g"},
}


def match(rule: list[str], words: list[str]) -> bool:
    """`rule` is a program and its subcommands, then flags and words that may stand anywhere after them."""
    program = words[0]
    if not word_matches(rule[0], program) and (rule[0], program.partition(".")[0]) != ("pip", "pip3"):
        return False
    leading = next((index for index, word in enumerate(rule) if word.startswith("-")), len(rule))
    rest = _after_subcommands(rule[1:leading], words[1:], _SYNONYMS.get(program, {}))
    if rest is None:
        return False
    # An option of the program itself may stand before its subcommand: `npm -g install`.
    own = [word for word in words[1 : len(words) - len(rest)] if word.startswith("-") and program != "git"]
    return all(has([program, *rule[1:leading][:1]], own + rest, word) for word in rule[leading:])


def _after_subcommands(wanted: list[str], words: list[str], synonyms: dict[str, str]) -> list[str] | None:
    index = 0
    for subcommand in wanted:
        option = ""
        while True:
            if index >= len(words):
                return None
            word = words[index]
            index += 1
            if option in _TAKE_A_VALUE.split():
                option = ""
            elif word.startswith(("-", "+")) and not subcommand.startswith("+"):
                option = word
            elif word_matches(subcommand, word) or synonyms.get(word, word) == synonyms.get(
                subcommand, subcommand
            ):
                break
            elif _may_take_a_value(option) and word not in _NEVER_A_VALUE:
                option = ""
            else:
                return None
    return words[index:]


def _may_take_a_value(option: str) -> bool:
    is_complete = "=" in option or option.startswith("--no-") or option in _TAKE_NO_VALUE.split()
    return option.startswith("-") and not is_complete


def has(command: list[str], arguments: list[str], wanted: str) -> bool:
    """Whether a word or a flag is among the arguments of `command`, a program with its subcommand."""
    if not wanted.startswith("-") or wanted in ("-", "--"):
        values = [word.partition("=")[2] for word in arguments if word.startswith("-") and "=" in word]
        return any(word_matches(wanted, word) for word in arguments + values)
    names = (" ".join(command[:2]), command[0])
    synonyms = next((_SYNONYMS[name] for name in names if name in _SYNONYMS), {})
    letters = next((_VALUE_LETTERS[name] for name in names if name in _VALUE_LETTERS), "")
    flags = _flags(arguments, letters, bundles=command[0] not in _ONE_DASH)
    name, joined, value = wanted.partition("=")
    flags = [
        (flag, given)
        for flag, given in flags
        if (word_matches(value, given.removeprefix("=")) if joined else given not in ("=false", "=0"))
    ]
    present = {flag for flag, _ in flags} | {synonyms.get(flag, flag) for flag, _ in flags}
    if any(word_matches(synonyms.get(name, name), flag) for flag in present):
        return True
    bundled = _bundled(name, "") if command[0] not in _ONE_DASH and name[1:].isalpha() else ""
    return bundled == name[1:] and all(synonyms.get(f"-{one}", f"-{one}") in present for one in bundled)


def _flags(arguments: list[str], value_letters: str, *, bundles: bool) -> list[tuple[str, str]]:
    """Each flag with what may be its value: `=value` if it was joined so, or else the next word."""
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
            found += [(f"-{one}", word[len(letters) + 1 :] or following) for one in letters]
            last = letters[-1]
            is_value = letters == word[1:] and last in value_letters and last not in _OPTIONAL_VALUE
            is_value = is_value and " " in following  # a message that starts with a dash
    return found


def _bundled(word: str, value_letters: str) -> str:
    """The short flags in a word such as `-xvf`, `-j4` or `-nm'message'`."""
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
