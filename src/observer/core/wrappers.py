"""Programs that run another program: wrappers such as sudo, and runners such as npx or `uv run`."""

_KEYWORDS = frozenset(["if", "then", "else", "elif", "do", "while", "until", "!", "{", "}"])
SHELLS = frozenset(["sh", "bash", "zsh", "dash"])
# Each with its options that take a value.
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
# Each with the words after it that make it run a program. With none, it always does.
RUNNERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("npx", "pnpx", "bunx", "uvx", "cross-env", "dotenv", "watch", *SHELLS), ()),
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
BY_PATH = "/"

# What stands before a program (assignments, wrappers and their options), and its own words.
Layer = tuple[list[str], list[str]]


def layers(words: list[str], *, runners: bool = True, guessing: bool = False) -> list[Layer]:
    """Each program that a command starts, outermost first: `sudo npx jest` has three."""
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
            before = [*before, BY_PATH, *[word] * word.startswith("/")]
        found.append((before, [program, *rest]))
        program = "python" if program.rstrip("0123456789.") == "python" else program
        start = _wrapped_start(program, rest) if program in WRAPPERS else None
        if runners and program in RUNNERS:
            start = _run_start(program, rest, guessing)
        if start is None:
            break
        before = [*before, program, *(one for one in rest[:start] if not one[:1].isdigit())]
        index += 1 + start
    return found


def _wrapped_start(program: str, rest: list[str]) -> int | None:
    if program == "command" and rest[:1] in (["-v"], ["-V"]):
        return None
    start = _after_options(rest, 0, WRAPPERS[program])
    if start < len(rest) and rest[start] in _FILTER_VERBS.get(program, ()):
        return _after_options(rest, start + 1, "")
    return start + (program == "timeout")  # its duration


def _run_start(program: str, rest: list[str], guessing: bool) -> int | None:
    verbs = RUNNERS[program]
    if program == "find":
        return next((index + 1 for index, word in enumerate(rest) if word in verbs), None)
    if program in SHELLS and rest[:1] and rest[0].startswith("-"):
        return None  # a script in a string is split by the parser, and `sh -n` runs nothing
    index = _after_options(rest, 0, _RUNNER_VALUES, verbs)
    index += program == "uv" and rest[index : index + 1] == ["tool"]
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
