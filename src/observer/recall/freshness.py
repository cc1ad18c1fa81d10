"""Whether the files that an answer rests on are what they were when it was written."""

import hashlib
import os


def is_fresh(files: dict[str, str] | None, checkout: str) -> bool:
    return all(file_digest(os.path.join(checkout, path)) == known for path, known in (files or {}).items())


def file_digest(path: str) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
