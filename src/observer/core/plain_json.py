"""JSON and line logs for the hook. It uses `_json`, since `json` imports re and would double its time."""

import _json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Options:
    strict = False
    object_hook = object_pairs_hook = array_hook = None
    parse_float = parse_constant = float
    parse_int = int


def loads(text: str) -> "Any":
    """Decode the value at the start of the text, and ignore what follows it."""
    options: Any = _Options()
    try:
        return _json.make_scanner(options)(text.lstrip("\ufeff \t\r\n"), 0)[0]
    except (StopIteration, SystemError):  # how the scanner fails while `json` is not imported
        raise ValueError("not JSON") from None


def dumps(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{dumps(key)}:{dumps(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dumps, value)) + "]"
    if isinstance(value, bool):
        return "true" if value else "false"
    return _json.encode_basestring(value) if isinstance(value, str) else repr(value)


def append_lines(path: str, lines: str) -> bool:
    """Append in one write, so that the lines of parallel hooks do not mix. Return whether it worked."""
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.write(descriptor, lines.encode(errors="replace"))
        os.close(descriptor)
    except OSError:
        return False
    return True
