"""Verbs that people guess, and the commands that do what they mean."""

from observer.core.errors import UsageError
from observer.terminal.printing import say

_SYNONYMS = {
    "pin": ["edit", "--pin"],
    "unpin": ["edit", "--unpin"],
    "reject": ["dismiss"],
    "ls": ["list"],
    "find": ["search"],
    "remember": ["add"],
    "combine": ["evolve"],
    "init": ["setup"],
    "inbox": ["review"],
}
# These have several meanings, one of which cannot be undone, so none is run.
_REMOVALS = ("remove", "rm", "delete")


def resolve(arguments: list[str]) -> list[str]:
    """The arguments with a guessed verb replaced by its command."""
    verb = arguments[0] if arguments else ""
    if verb in _REMOVALS:
        lesson = next((word for word in arguments[1:] if not word.startswith("-")), "ID")
        raise UsageError(
            f"There is no `observer {verb}`. Choose one:\n"
            f"  observer dismiss {lesson}          rejects a lesson that waits\n"
            f"  observer deactivate {lesson}       takes an active one from the agent\n"
            f"  observer forget --lesson {lesson}  erases one for good"
        )
    if verb == "forget" and arguments[1:] and not arguments[1].startswith("-"):
        raise UsageError(
            f"Say what {arguments[1]} is: `observer forget --lesson {arguments[1]}`, "
            "or with --session or --project."
        )
    if verb in _SYNONYMS:
        say((f"That is `observer {' '.join(_SYNONYMS[verb])}`.", "dim"), err=True)
        return [*_SYNONYMS[verb], *arguments[1:]]
    return arguments
