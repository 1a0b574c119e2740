import random
import re
import unicodedata

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fedrec_flwr.catalogue import identifiers


def titled(prefix, *titles):
    rows = {"sku": [f"{prefix}{n}" for n in range(1, len(titles) + 1)], "title": titles}
    return pd.DataFrame(rows).to_csv(index=False)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Matrix, The (1999)", "THE MATRIX [1999]"),
        ("Matrix (1999), The", "Matrix (1999)"),
        ("Misérables, Les (1995)", "les miserables - 1995"),
        ("Avventura, L' (1960)", "L\u2019Avventura (1960)"),
        ("L.A. Story, The", "The LA Story"),
        ("Time to Die, A", "A Time to Die"),
        ("Spider-Man", "Spiderman (2002)"),
        ("Harold & Maude", "Harold and Maude"),
        ("Rocky II (1979)", "Rocky 2 (1979)"),
        ("20,000 Leagues", "20000 leagues"),
        ("Seven (Se7en) (1995)", "Seven (1995)"),
        ("Straße nach Łódź", "STRASSE NACH LODZ"),
        ("七人の侍", "七人の侍 (1954)"),
    ],
)
def test_one_title_in_two_spellings_is_matched(consortium, one, other):
    assert consortium.matched(a=titled("a", one), b=titled("b", other)) == {"a1 b1"}


@pytest.mark.parametrize(
    ("one", "other", "doubtful"),
    [
        ("Hamlet (1948)", "Hamlet (1996)", False),
        ("Kill Bill Vol. 1 (2003)", "Kill Bill Vol. 2 (2003)", False),
        ("Cola 1.5 l", "Cola 15 l", False),
        ("Vitamin A", "Vitamin B", False),
        ("???", "!!!", False),
        ("काल", "कुल", False),
        ("C++ Primer Plus", "C Primer Plus", True),
        ("Casablanca (1942)", "Casablanca (1943)", True),
        ("Shawshank Redemption (1994)", "Shawshank Redemtion (1994)", True),
        ("Shawshank Redemption (1994)", "Chawshank Redemption (1994)", True),
        ("Blue enamel mug", "Mug, enamel, blue", True),
        ("Mug (red) (2020)", "Mug (blue) (2020)", True),
        ("The Batman", "Batman", True),
    ],
)
def test_other_titles_stay_apart_and_near_ones_are_reviewed(consortium, one, other, doubtful):
    assert not consortium.matched(a=titled("a", one), b=titled("b", other))
    assert consortium.doubts() == ({"a1 b1"} if doubtful else set())


def test_a_title_without_a_year_joins_no_remake(consortium):
    dated = titled("a", "Hamlet (1948)", "Heat (1995)"), titled("b", "Hamlet (1996)")
    undated = titled("c", "Hamlet", "Heat", "Class of 1984"), titled("d", "Hamlet")
    assert consortium.matched(**dict(zip("abcd", dated + undated, strict=True))) == {"a2 c2"}
    assert consortium.doubts() == {"a1 c1", "a1 d1", "b1 c1", "b1 d1", "c1 d1"}


def test_a_member_s_two_codes_for_one_title_are_left_to_review(consortium):
    twice, once = titled("a", "Heat (1995)", "Heat (1995)"), "Heat (1995)"
    assert consortium.matched(a=twice, b=titled("b", once), c=titled("c", once)) == {"b1 c1"}
    assert len(consortium.doubts()) == 2


def test_identifiers_match_in_any_spelling_and_win_over_titles(consortium):
    matched = consortium.matched(
        a="code,ISBN,title\na1,0-306-40615-2,One\na2,080442957X,Two\na3,,Three\na4,306406152,Uno\n",
        b="sku;EAN13;Name\nb1;978 0 306 40615 7;Eins\nb2;9780804429573;Zwei\nb3;0036000291452;X\n",
        c="id,external\nc1,036000291452\n",
        d="isbn,title\n9780804429573,Deux\n",
    )
    assert matched == {"a1 a4 b1", "9780804429573 a2 b2", "b3 c1"}
    assert "a3" in consortium.item_of()


def test_imdb_ids_join_translations_and_part_namesakes(consortium):
    a = "sku,imdbId,title\na1,113277,Heat\na2,0040416,Hamlet\n"
    b = "sku,IMDb URL,title\nb1,https://imdb.example/title/tt0113277/,Hitze\nb2,tt0116477,Hamlet\n"
    assert consortium.matched(a=a, b=b) == {"a1 b1"} and not consortium.doubts()


@pytest.mark.parametrize(
    ("column", "cell", "count"),
    [
        ("ean", "9780306406158", 1),  # a wrong check digit
        ("ean", "2012345678903", 1),  # in-store
        ("ean", "9.78031E+12", 1),
        ("isbn", "0000000000", 1),
        ("ean", "9999999999994", 6),  # a placeholder
        ("IMDb", "8.0", 1),  # a rating
    ],
)
def test_what_identifies_nothing_matches_nothing(consortium, column, cell, count):
    files = {
        m: f"sku,{column},title\n" + "".join(f"{m}{n},{cell},{m * 9} {n}\n" for n in range(count))
        for m in "ab"
    }
    assert not consortium.matched(**files)


def test_other_editions_and_other_authors_are_doubtful(consortium):
    head = "sku,isbn,title,author\n"
    a = head + "a1,0306406152,Dune,\na2,,Poems,Emily Dickinson\na3,,Emma,Jane Austen\n"
    b = head + 'b1,080442957X,Dune,\nb2,,Poems,John Keats\nb3,,Emma,"Austen, J."\n'
    assert consortium.matched(a=a, b=b) == {"a3 b3"}
    assert consortium.doubts() == {"a1 b1", "a2 b2"}


@given(st.text("0123456789", min_size=9, max_size=9).filter(lambda s: len(set(s)) > 1))
def test_one_check_digit_fits_an_isbn_and_its_two_forms_agree(start):
    (short,) = [start + end for end in "0123456789X" if identifiers.isbn(start + end)]
    (long,) = [f"978{start}{end}" for end in range(10) if identifiers.gtin(f"978{start}{end}")]
    assert identifiers.isbn(short) == identifiers.gtin(long)
    assert sum(int(digit) * (1, 3)[at % 2] for at, digit in enumerate(long)) % 10 == 0


def unaccented(text):
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()


STYLES = {
    "a": lambda t, y: {"title": f"{t} ({y})"},
    "b": lambda t, y: {"Name": unaccented(t).upper(), "Year": y},
    "c": lambda t, y: {"title": re.sub(r"[^\w\s]", "", f"{t} {y}").lower()},
    "d": lambda t, y: {"title": re.sub("^The (.*)", r"\1, The", t), "Release date": f"01/06/{y}"},
    "e": lambda t, y: {"title": re.sub(r"\W", " ", t), "year_of_release": float(y)},
}


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 999))
def test_five_members_with_their_own_spellings_find_the_true_items(consortium, seed):
    luck, words = random.Random(seed), ["Café", "Noël:", "Man's", "X-Ray", "Night,", "Dr.", "Öl"]
    titles = {luck.choice(["", "The "]) + " ".join(luck.sample(words, 3)) for _ in range(150)}
    # No two films differ by "The" alone, and a title has up to three remakes.
    films = {(t.removeprefix("The "), luck.randrange(1950, 2020)): t for t in sorted(titles) * 3}
    films = [(title, year) for (_, year), title in films.items()]
    true, files = {}, {}
    for member, style in STYLES.items():
        own = luck.sample(range(len(films)), len(films) // 2)
        rows = [{"sku": f"{member}{n}"} | style(*films[film]) for n, film in enumerate(own)]
        files[member] = pd.DataFrame(rows).to_csv(index=False)
        for row, film in zip(rows, own, strict=True):
            true.setdefault(film, []).append(row["sku"])
    assert consortium.matched(**files) == {" ".join(c) for c in true.values() if len(c) > 1}


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Lenses -2.00", "Lenses +2.00", False),
        ("Lenses - 2.00", "Lenses + 2.00", False),
        ("Lenses (\N{MINUS SIGN}.75)", "Lenses (.75)", False),
        ("Bag -5 C", "Bag 5 C", False),
        ("Dog food <10 kg", "Dog food >10 kg", False),
        ("Bolt 1/2 inch", "Bolt 1.2 inch", False),
        ("Lenses -2.00", "LENSES \N{MINUS SIGN}2,00", True),
        ("Catch-22", "Catch 22", True),
        ("Bolt ½ inch", "Bolt 1/2 inch", True),
    ],
)
def test_a_sign_is_part_of_its_number(consortium, one, other, same):
    assert bool(consortium.matched(a=titled("a", one), b=titled("b", other))) == same


@pytest.mark.parametrize(
    ("short", "full"),
    [
        ("04252614", "042100005264"),  # UPC-E, for each place of the zeros
        ("01234531", "012300000451"),
        ("01234543", "012340000053"),
        ("1234565", "012345000065"),
        ("0-306-40615-2", "9780306406157"),
        ("080442957X", "9780804429573"),
        ("306406152", "9780306406157"),
        ('="0036000291452"', "036000291452"),
        ("36000291452.00", "036000291452"),
        ("4.006381333931E+12", "4006381333931"),
        ("4,006,381,333,931", "4006381333931"),
        ("4006381333931,00", "4006381333931"),
    ],
)
def test_one_barcode_in_two_spellings_is_matched(consortium, short, full):
    files = {
        m: pd.DataFrame({"sku": [f"{m}1", f"{m}2"], "barcode": [code, "none"]}).to_csv(index=False)
        for m, code in (("a", short), ("b", full))
    }
    assert consortium.matched(**files) == {"a1 b1"}


def test_a_barcode_that_lost_digits_is_pointed_out(consortium):
    text = "sku,ean,title\na1,4.00638E+12,Pen\n"
    assert "1 more lost digits" in consortium.run(a=text).stdout


def test_shared_codes_decide_alone_and_are_remembered(consortium):
    a = "sku,title\n1,Blue mug\n2,Blue mug\n3,Blue mugs\n007,Pen\n"
    b = "sku,title\n1.0,Tasse\n2.0,Blue mug\n4.0,Blue mugs\n7.0,Pen\n"
    consortium.options = ["--shared-codes"]
    assert consortium.matched(a=a, b=b) == {"1 1.0", "2 2.0"} and not consortium.doubts()
    consortium.options = []
    assert consortium.matched() == {"1 1.0", "2 2.0"}


def test_one_code_with_one_title_is_one_item_among_namesakes(consortium):
    items = titled("x", "Mug", "Mug", "Mug")
    assert consortium.run(a=items, b=items).exit_code == 0 and not consortium.doubts()
    assert consortium.read("a/codes.csv").equals(consortium.read("b/codes.csv"))
