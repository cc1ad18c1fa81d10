"""The search for forgotten words goes by an index, and must find all that a plain search finds."""

from hypothesis import given
from hypothesis import strategies as st

from observer.lessons.forget import DISTINCTIVE_CHARS, Words

# Few and alike, so that texts overlap and one word is often part of another.
TOKENS = ["run", "rerun", "runs", "the", "other", "check", "a", "必ず", "テスト", "を実行"]
texts = st.builds(str.join, st.sampled_from([" ", " ", ""]), st.lists(st.sampled_from(TOKENS), max_size=6))


@given(st.lists(texts, max_size=8), texts, texts, st.data())
def test_it_finds_what_a_plain_search_finds(forgotten, before, after, data):
    words = Words(forgotten)
    distinctive = [one for one in forgotten if len(one.encode()) >= DISTINCTIVE_CHARS]
    message = before + data.draw(st.sampled_from(["", *forgotten])) + after

    assert bool(words) == bool(distinctive)
    assert words.are_in(message) == any(one in message for one in distinctive)


def test_it_finds_a_text_whose_outer_words_touch_their_neighbours():
    words = Words(["Run the `lint` check.", "Run the type check.", "必ずテストを実行する。"])

    assert words.are_in('{"text":"rerun  THE\nlint checks"}')
    assert words.are_in("コミットの前に必ずテストを実行すること")
    assert not words.are_in("check the lint run")
