import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quarterdeck.errors import UsageError
from quarterdeck.suites.research import Corpus, Document

SAMPLE = Corpus.sample()


def ids(documents):
    return [document.id for document in documents]


def test_search_ranks_by_relevance_and_matches_other_forms_of_a_word():
    assert ids(SAMPLE.search("How often is an injector's inspection due?"))[0] == "D30"


@pytest.mark.parametrize(
    "query",
    ['"wifi', "wifi*", "NOT wifi", "text:wifi", "NEAR(wifi", "-wifi", "wifi\0", "^wifi\udc00"],
)
def test_query_syntax_is_only_text(query):
    assert "D36" in ids(SAMPLE.search(query, limit=50))


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(exclude_categories=())))
def test_any_text_beside_a_word_still_finds_it(noise):
    assert "D36" in ids(SAMPLE.search(f"wifi {noise}", limit=50))


def test_a_query_without_words_finds_nothing():
    assert SAMPLE.search(' "" * ') == []


def test_accents_do_not_matter():
    corpus = Corpus([Document("a", "Menu", "The cafe\u0301 opens at nine.")])
    assert ids(corpus.search("CAFÉ")) == ids(corpus.search("cafe")) == ["a"]


@pytest.mark.parametrize(("names", "message"), [(["a", "A"], "Two documents"), (["a b"], "cited")])
def test_ids_that_would_make_a_citation_unclear_are_refused(names, message):
    with pytest.raises(UsageError, match=message):
        Corpus(Document(name, "Title", "Text") for name in names)
