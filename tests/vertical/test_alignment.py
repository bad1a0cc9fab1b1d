import random
from functools import partial

import pytest

from veilsum.errors import InputError
from veilsum.tables.reading import read_table
from veilsum.vertical.alignment import aligned, ids_in
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError, digest
from vertical.parties import replayed, together


def ids_of(tmp_path, *ids):
    (path := tmp_path / "people.csv").write_text("id,x\n" + "".join(f"{own},1\n" for own in ids), "utf-8")
    return ids_in(read_table(path, ["id"]), "id")


def align(*lists):
    places, links = together([partial(aligned, ids=ids) for ids in lists])
    return [[ids[place] for place in own] for ids, own in zip(lists, places, strict=True)], links


@pytest.mark.parametrize("parties", [2, 3])
def test_all_get_just_the_common_people_in_an_order_that_no_file_sets(parties):
    lists = [[f"p{number}" for number in random.Random(seed).sample(range(150), 100)] for seed in range(parties)]
    found, links = align(*lists)
    assert sorted(found[0]) == sorted(set.intersection(*map(set, lists)))
    assert found == [found[0]] * parties == align(*map(sorted, lists))[0]
    for ids, link in zip(lists, links, strict=True):
        assert [ids[place] for place in replayed(partial(aligned, ids=ids), link)] == found[0]


def test_a_guessed_id_is_found_in_no_message_unless_all_have_it():
    guesses = ["everybody", "only two", "holder", "second", "the third"]
    links = align(guesses[:3], [*guesses[:2], "second"], guesses[::4])[1]
    seen = b"".join(message.encode() for link in links for _, message in link.received)
    for guess in guesses:
        forms = guess.encode(), (hashed := digest("aligned id", guess)), hashed.hex().encode()
        assert any(form in seen for form in forms) == (guess == "everybody")


def test_nobody_in_common_gives_no_rows():
    assert align(["a"], ["b"], [])[0] == [[], [], []]


def test_spellings_of_one_id_match(tmp_path):
    assert ids_of(tmp_path, "Zo\u00eb 1", " AB-7", "\uff21\uff11") == ids_of(tmp_path, "zoe\u03081", "ab - 7", "a1")


@pytest.mark.parametrize(("last", "words"), [("A 1", "Line 4 .* duplicate id. Line 2 "), ("", "Line 4 .* no id")])
def test_a_duplicate_or_missing_id_is_refused_with_its_line(tmp_path, last, words):
    with pytest.raises(InputError, match=words):
        ids_of(tmp_path, "a1", "b2", last)


@pytest.mark.parametrize(
    ("seat", "messages"),
    [
        (0, [{}]),
        (0, [{"response": [], "own": []}]),
        (0, [{"response": [b"x"], "own": []}]),
        (1, [{"request": [b"x"]}]),
        (1, [{"request": []}, {"common": [bytes(32)]}]),
        (1, [{"request": []}, {"common": [digest("aligned id", "a")] * 2}]),
    ],
)
def test_a_malformed_message_is_named_so(seat, messages):
    def other(link):
        for facts in messages:
            link.send(seat, partial(State, facts=facts))

    with pytest.raises(MalformedError):
        together([partial(aligned, ids=["a"]), other][:: -1 if seat else 1])
