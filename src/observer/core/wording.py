"""Text for people to read."""

from collections.abc import Iterable

from observer.core.invisible import spelt_out


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def either(choices: Iterable[str]) -> str:
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last


def one_line(text: str) -> str:
    return " ".join(text.split())


def visible(text: str) -> str:
    """Control and hidden characters spelt out, so that they neither steer a terminal nor go unseen."""
    return spelt_out(text.replace("\r\n", "\n"))


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return ""
    return f"{milliseconds / 1000:.1f} s" if milliseconds < 120_000 else f"{milliseconds / 60_000:.0f} min"


def dollars(amount: float) -> str:
    return f"${amount:.2f}" if amount >= 0.1 or amount == 0 else f"${amount:.4f}"
