from observer.core.word_index import WordIndex


def test_a_rare_word_finds_its_text_among_thousands_that_share_the_common_ones():
    texts = [f"Rebuild the cache of service {number}." for number in range(5000)]
    texts[4321] = "Rebuild the cache after a migration."
    best = WordIndex(texts).closest("you ran the migrations, so rebuild the cache", 3)
    assert (best[0][1], len(best)) == (4321, 3)


def test_a_query_without_a_shared_word_finds_nothing():
    assert WordIndex(["Use pnpm."]).closest("and the tests?", 3) == []
