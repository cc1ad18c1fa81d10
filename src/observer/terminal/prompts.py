"""Input in the terminal: single keys, forms and pick lists. Escape cancels a form or a list."""

import select
import sys
import textwrap
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

from prompt_toolkit import Application
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import AnyContainer, HSplit, Layout, VSplit
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.utils import get_cwidth
from prompt_toolkit.widgets import Label, TextArea

from observer.core.text import visible
from observer.review.decisions import Field

Choice = TypeVar("Choice")
# By field name: the value when the user began to type, and what they made of it.
Unsaved = dict[str, tuple[str, str]]
_DIM = "fg:ansibrightblack"
_ESCAPE_SECS = 0.05  # how long the rest of an escape sequence may take
_TYPING_SECS = 0.7  # letters that come closer together than this are a word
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

    def is_typing(self, *, keys: Collection[str] | None = None) -> bool:
        """Return whether the next keys are a word, not a command. They stay unread.

        With `keys`, wait for the first however long it takes. Any other letter then starts a word.
        """
        presses = get_typeahead(self.input) or self._presses(_TYPING_SECS if keys is None else None)
        if len(presses) == 1 and _is_text(presses[0]):
            presses += self._presses(_TYPING_SECS)
        store_typeahead(self.input, presses)
        if not presses or not _is_text(presses[0]):
            return False
        if presses[0].key is Keys.BracketedPaste or (keys is not None and presses[0].key not in keys):
            return True
        return len(presses) > 1 and _is_text(presses[1])

    def has_key(self, timeout_secs: float) -> bool:
        """Return whether `read` would return at once. The key stays unread."""
        presses = get_typeahead(self.input) or self._presses(timeout_secs)
        store_typeahead(self.input, presses)
        return bool(presses) or self.input.closed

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


def _is_text(press: KeyPress) -> bool:
    return press.key is Keys.BracketedPaste or not isinstance(press.key, Keys)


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
    focused: TextArea,
    keys: KeyBindings,
    help_line: str,
    is_ready: Callable[[], object] = lambda: True,
) -> None:
    for key in ("enter", "c-j"):
        keys.add(key)(lambda event: event.app.exit() if is_ready() else None)
    for key in ("escape", "c-c"):
        keys.add(key, eager=True)(lambda event: event.app.exit(exception=Cancelled))
    application: Application[None] = Application(
        Layout(HSplit([*rows, Label(help_line, style=_DIM)]), focused),
        key_bindings=keys,
        input=keyboard.input,
        output=keyboard.output,
        erase_when_done=True,
    )
    application.ttimeoutlen = _ESCAPE_SECS
    application.run()


class Form:
    """Fields to fill in. It starts with the changes in `unsaved`, and records new ones there."""

    def __init__(self, keyboard: Keyboard, fields: Sequence[Field], verb: str, unsaved: Unsaved) -> None:
        self._keyboard, self._fields, self._verb, self._unsaved = keyboard, fields, verb, unsaved
        self._focus, self._label_width = 0, max(len(field.label) for field in fields) + 2
        self._areas, self.warnings = [], []
        for field in fields:
            now = visible(field.value)
            old, typed = unsaved.get(field.name, (now, now))
            self._areas.append(_text_area(field._replace(value=typed)))
            if old != now:
                self.warnings.append(f"Saving overwrites the {field.label.lower()} set elsewhere: {now}")

    @property
    def field(self) -> Field:
        """The field that has the cursor."""
        return self._fields[self._focus]

    @property
    def height(self) -> int:
        """The lines that it needs, with its help and one to type into."""
        width = max(1, self._keyboard.output.get_size().columns - self._label_width)
        return 2 + sum(get_cwidth(line) // width + 1 for area in self._areas for line in area.document.lines)

    def add_line(self) -> None:
        area = self._areas[self._focus]
        area.document = Document(area.text and f"{area.text}\n")

    def ask(self) -> dict[str, str]:
        """Show the form, and return each field's value when the user presses Enter."""
        width = self._label_width
        rows: list[AnyContainer] = [
            VSplit([Label(f"{field.label}: ".rjust(width), "fg:ansicyan", width), area])
            for field, area in zip(self._fields, self._areas, strict=True)
        ]

        def move(step: int, event: KeyPressEvent) -> None:
            # Not `focus_next`: it sees only what has been drawn, and a burst of keys comes before that.
            self._focus = (self._focus + step) % len(self._areas)
            event.app.layout.focus(self._areas[self._focus])

        keys = KeyBindings()
        keys.add("tab")(lambda event: move(1, event))
        keys.add("s-tab")(lambda event: move(-1, event))
        keys.add("c-n")(lambda event: event.current_buffer.insert_text("\n"))
        others = "  Tab next field  Ctrl-N new line" if len(rows) > 1 else ""
        for field in self._fields:  # Escape discards them
            self._unsaved.pop(field.name, None)
        _run(self._keyboard, rows, self._areas[self._focus], keys, f"Enter {self._verb}{others}  Esc cancel")
        for field, area in zip(self._fields, self._areas, strict=True):
            if area.text != visible(field.value):
                self._unsaved[field.name] = visible(field.value), area.text
        return {field.name: area.text for field, area in zip(self._fields, self._areas, strict=True)}


class Option(NamedTuple, Generic[Choice]):
    value: Choice
    label: str
    is_risky: bool = False  # it is marked, and never preselected
    caution: str = ""  # shown while it is the chosen one


def choose(keyboard: Keyboard, field: Field, find: Callable[[str], Sequence[Option[Choice]]]) -> Choice:
    """Let the user pick one of the options that `find` returns for the typed words."""
    area = _text_area(field)
    options: Sequence[Option[Choice]] = []
    position = -1  # none

    def search(_: object = None) -> None:
        nonlocal options, position
        options = find(area.text.strip())
        position = 0 if options and not options[0].is_risky else -1

    def move(step: int) -> None:
        nonlocal position
        position = min(len(options) - 1, max(0, position + step))

    def lines() -> StyleAndTextTuples:
        width = keyboard.output.get_size().columns - 5
        found: StyleAndTextTuples = []
        for index, option in enumerate(options):
            label = "\n    ".join(textwrap.wrap(visible(option.label), width, max_lines=2, placeholder=" …"))
            style, mark = ("bold fg:ansicyan", "›") if index == position else ("", " ")
            found.append((f"{style} fg:ansired" if option.is_risky else style, f"{mark} {label}\n"))
            for line in textwrap.wrap(visible(option.caution), width) if index == position else ():
                found.append(("fg:ansiyellow", f"    {line}\n"))
        return found or [(_DIM, "  Nothing matches.\n")]

    search()
    area.buffer.on_text_changed += search
    keys = KeyBindings()
    keys.add("down")(lambda event: move(1))
    keys.add("up")(lambda event: move(-1))
    label = Label(f"{field.label}: ", "fg:ansicyan", dont_extend_width=True)
    rows: list[AnyContainer] = [VSplit([label, area]), Label(lines)]
    _run(keyboard, rows, area, keys, "Enter choose  ↑↓ move  Esc cancel", lambda: position >= 0)
    return options[position].value
