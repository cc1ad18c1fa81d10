"""Input in the terminal: single keys, forms and pick lists. Escape cancels a form or a list."""

import select
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from prompt_toolkit import Application
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import AnyContainer, HSplit, Layout, VSplit
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.widgets import Label, TextArea

from observer.core.text import visible
from observer.review.decisions import Field

Choice = TypeVar("Choice")
_DIM = "fg:ansibrightblack"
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
    """Reads single keys. Unread ones wait in the typeahead, so a burst can run into a form and out again."""

    def __init__(self) -> None:
        self.input = create_input()
        self.output = Vt100_Output.from_pty(sys.stdout)
        self.output.enable_cpr = False  # a form would wait for the terminal to say where its cursor is

    def read(self, timeout_secs: float | None) -> str:
        """Return the next key, or "" if none came in time. Pasted text is one key, which means nothing."""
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


class Cancelled(Exception):
    """The user pressed Escape."""


def _text_area(field: Field) -> TextArea:
    hint = ConditionalProcessor(AfterInput(field.hint, _DIM), Condition(lambda: not area.text))
    area: TextArea = TextArea(field.value, dont_extend_height=True, input_processors=[hint])
    area.buffer.cursor_position = len(field.value)
    return area


def _run(
    keyboard: Keyboard,
    rows: list[AnyContainer],
    keys: KeyBindings,
    help_line: str,
    is_ready: Callable[[], object] = lambda: True,
) -> None:
    for key in ("enter", "c-j"):
        keys.add(key)(lambda event: event.app.exit() if is_ready() else None)
    for key in ("escape", "c-c"):
        keys.add(key, eager=True)(lambda event: event.app.exit(exception=Cancelled))
    application: Application[None] = Application(
        Layout(HSplit([*rows, Label(help_line, style=_DIM)])),
        key_bindings=keys,
        input=keyboard.input,
        output=keyboard.output,
        erase_when_done=True,
    )
    application.ttimeoutlen = _ESCAPE_SECS
    application.run()


def form(keyboard: Keyboard, fields: Sequence[Field], verb: str) -> dict[str, str]:
    """Show a form, and return each field's value when the user presses Enter."""
    areas = {field.name: _text_area(field) for field in fields}
    width = max(len(field.label) for field in fields) + 2
    rows: list[AnyContainer] = [
        VSplit([Label(f"{field.label}: ".rjust(width), "fg:ansicyan", width), areas[field.name]])
        for field in fields
    ]

    def move(step: int, event: KeyPressEvent) -> None:
        # Not `focus_next`: it sees only what has been drawn, and a burst of keys comes before that.
        windows = [area.window for area in areas.values()]
        position = windows.index(event.app.layout.current_window)
        event.app.layout.focus(windows[(position + step) % len(windows)])

    keys = KeyBindings()
    keys.add("tab")(lambda event: move(1, event))
    keys.add("s-tab")(lambda event: move(-1, event))
    keys.add("c-n")(lambda event: event.current_buffer.insert_text("\n"))
    others = "  Tab next field  Ctrl-N new line" if len(fields) > 1 else ""
    _run(keyboard, rows, keys, f"Enter {verb}{others}  Esc cancel")
    return {name: area.text for name, area in areas.items()}


def choose(keyboard: Keyboard, field: Field, find: Callable[[str], Sequence[tuple[Choice, str]]]) -> Choice:
    """Let the user pick one of the labelled choices that `find` returns for the typed words."""
    area, choices, position = _text_area(field), find(""), 0

    def search(_: object) -> None:
        nonlocal choices, position
        choices, position = find(area.text.strip()), 0

    def move(step: int) -> None:
        nonlocal position
        position = max(0, min(len(choices) - 1, position + step))

    def lines() -> StyleAndTextTuples:
        width = keyboard.output.get_size().columns - 3
        labels = (
            "\n    ".join(textwrap.wrap(visible(label), width - 2, max_lines=2, placeholder=" …"))
            for _, label in choices
        )
        return [
            ("bold fg:ansicyan", f"› {label}\n") if index == position else ("", f"  {label}\n")
            for index, label in enumerate(labels)
        ] or [(_DIM, "  Nothing matches.\n")]

    area.buffer.on_text_changed += search
    keys = KeyBindings()
    keys.add("down")(lambda event: move(1))
    keys.add("up")(lambda event: move(-1))
    label = Label(f"{field.label}: ", "fg:ansicyan", dont_extend_width=True)
    rows: list[AnyContainer] = [VSplit([label, area]), Label(lines)]
    _run(keyboard, rows, keys, "Enter choose  ↑↓ move  Esc cancel", lambda: choices)
    return choices[position][0]
