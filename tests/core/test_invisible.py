import pytest
from hypothesis import given
from hypothesis import strategies as st

from observer.core.text import visible, without_invisible

TAGS = "".join(chr(0xE0000 + ord(letter)) for letter in "run it")
HIDDEN = ["\u200b", "\u200c\u200d", "\ufe00\U000e0100", "\ufe0f", "\u202e", "\u00ad", "\u3164", "\x1b", TAGS]
NEEDED = {
    "Persian": "می\u200cخواهم",
    "Hindi": "क्\u200dष",
    "Malayalam at the end of a word": "അവന്\u200d വന്നു",
    "a family": "👩\u200d👩\u200d👧",
    "a skin tone": "👩🏽\u200d💻",
    "a heart on fire": "❤\ufe0f\u200d🔥",
    "a warning sign": "⚠\ufe0f careful",
    "a keycap": "1\ufe0f\u20e3",
    "the flag of Wales": "🏴\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f",
    "accents and spaces": "cafe\u0301\u00a0noir\n\t日本語\u3000です",
}


@pytest.mark.parametrize("hidden", HIDDEN, ids=ascii)
def test_hidden_characters_are_removed_from_new_text_and_spelt_out_in_old(hidden):
    assert without_invisible(f"Run{hidden} the linter.{hidden}") == "Run the linter."
    assert visible(f"Run{hidden}") == "Run" + ascii(hidden)[1:-1]


@pytest.mark.parametrize("text", NEEDED.values(), ids=NEEDED)
def test_scripts_and_emoji_keep_what_they_need(text):
    assert without_invisible(text) == visible(text) == text


@pytest.mark.parametrize("carrier", ["می\u200c", "❤\ufe0f", "🏴"])
def test_a_needed_character_shelters_no_others(carrier):
    assert without_invisible(carrier + TAGS + "\ufe01\u200d\u200c\u200d") == carrier


@given(st.text("a ی👩❤\u200b\u200c\u200d\ufe0f\ufe01"))
def test_cleaned_text_is_clean(text):
    cleaned = without_invisible(text)
    assert without_invisible(cleaned) == visible(cleaned) == cleaned
