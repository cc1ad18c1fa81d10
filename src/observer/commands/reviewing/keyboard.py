"""Reading single keys from the terminal without losing any that are typed in a burst."""

import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys
from prompt_toolkit.output.vt100 import Vt100_Output

_ESCAPE_SECS = 0.05  # how long the rest of an escape sequence may take
_NAMES: dict[str, str] = {
    Keys.Enter: "enter",
    Keys.ControlJ: "enter",
    Keys.Tab: "tab",
    Keys.Down: "j",
    Keys.Up: "k",
    Keys.ControlC: "q",
    Keys.ControlD: "q",
    " ": "space",
}


class Keyboard:
    """Unread keys wait in prompt_toolkit's typeahead, so that a burst can run into a form and out again."""

    def __init__(self) -> None:
        self.input = create_input()
        self.output = Vt100_Output.from_pty(sys.stdout)
        self.output.enable_cpr = False  # a form would wait for the terminal to say where its cursor is

    def read(self, timeout_secs: float | None) -> str:
        """The next key, or "" if none came in time. Pasted text is one key, which means nothing."""
        self.output.enable_bracketed_paste()  # each form turns it off
        self.output.flush()
        presses = get_typeahead(self.input) or self._presses(timeout_secs)
        if not presses:
            return "q" if self.input.closed else ""
        store_typeahead(self.input, presses[1:])
        key = presses[0].key
        return _NAMES.get(key, key.value if isinstance(key, Keys) else key)

    def discard(self) -> bool:
        """Drop the keys that were typed ahead. Return whether there were any."""
        return bool(get_typeahead(self.input) + self._presses(0))

    def _presses(self, timeout_secs: float | None) -> list[KeyPress]:
        presses: list[KeyPress] = []
        while not presses and not self.input.closed and select.select([self.input], [], [], timeout_secs)[0]:
            presses, timeout_secs = self.input.read_keys(), _ESCAPE_SECS
        return presses or self.input.flush_keys()

    @contextmanager
    def attached(self) -> Iterator[None]:
        with self.input.raw_mode():
            self.discard()  # typed before there was a card to see
            try:
                yield
            finally:
                self.output.disable_bracketed_paste()
                self.output.flush()
                self.discard()  # or the shell would get them
