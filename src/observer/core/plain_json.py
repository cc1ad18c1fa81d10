"""JSON through the C module behind `json`, whose Python half imports re and would double the hook's time."""

import _json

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
