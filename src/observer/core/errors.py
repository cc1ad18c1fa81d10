"""Expected failures. Each message names the cause and the remedy."""

import errno


class ObserverError(Exception):
    exit_code = 1


class UsageError(ObserverError):
    exit_code = 2


def explain(error: ObserverError | OSError) -> str:
    if isinstance(error, ObserverError):
        return str(error)
    place = f" {error.filename}" if error.filename else " a file"
    remedies = {
        errno.ENOSPC: "Free some disk space, then try again.",
        errno.EDQUOT: "Free some disk space, then try again.",
        errno.EACCES: "Fix its permissions, then try again.",
    }
    remedy = remedies.get(error.errno or 0, "Check the path, then try again.")
    return f"Cannot use{place}: {(error.strerror or str(error)).lower()}. {remedy}"
