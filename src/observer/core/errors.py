"""Expected failures. Each message names the cause and the remedy."""

import errno

_REMEDIES = {
    errno.ENOSPC: "Free some disk space",
    errno.EDQUOT: "Free some disk space",
    errno.EACCES: "Fix its permissions",
}


class ObserverError(Exception):
    exit_code = 1


class UsageError(ObserverError):
    exit_code = 2


def explain(error: ObserverError | OSError) -> str:
    """Return the message for the user, with a remedy."""
    if isinstance(error, ObserverError):
        return str(error)
    remedy = _REMEDIES.get(error.errno or 0, "Check the path")
    cause = (error.strerror or str(error)).lower()
    return f"Cannot use {error.filename or 'a file'}: {cause}. {remedy}, then try again."
