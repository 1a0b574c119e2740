"""Attributes: what is inferred, what is declared, and what stays private."""

import numpy as np
import pandas as pd
import pytest

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.attributes.encoding import Attribute, encode_values, feature_names
from fedrec_flwr.data.limits import LIMITS
from fedrec_flwr.data.reading.loading import load_dataset
from fedrec_flwr.errors import FedrecError

N = np.arange(70)
PAIRS = pd.DataFrame({"user": N, "item": N, "rating": N % 5 + 1})
SCHEMA = """
rating-range = [1, 5]
[user.gender]
kind = "category"
values = ["F", "M"]
[user.age]
kind = "number"
edges = [25, 40]
"""


def with_users(**columns):
    return load_dataset(PAIRS, users=pd.DataFrame({"user": N, **columns}))


def of_user(dataset, user):
    names = np.array(feature_names(dataset.public.schema.user_attributes))
    return names[dataset.user_features[list(dataset.user_ids).index(user)] > 0].tolist()


def of_item(dataset, item):
    catalogue = dataset.public.catalogue
    names = np.array(feature_names(catalogue.attributes))
    return names[catalogue.features[catalogue.rows_of([item])[0]] > 0].tolist()


@pytest.fixture
def folder(write):
    write("user,item,rating\na,1,4\nb,2,2\nb,9,5\n", "shop/interactions.csv")
    write("user,Gender,age,shoe\na,F,25,38\nb,X,24,44\nc,M,,41\n", "shop/users.csv")
    write("item,title\n1,One\n2,Two\n3,Three\n", "shop/items.csv")
    return write(SCHEMA, "shop/schema.toml").parent


def test_whole_numbers_with_few_values_are_categories():
    dataset = with_users(age=np.array([1, 18, 25, 35, 45, 50, 56])[N % 7], occupation=N % 14)
    assert {a.kind for a in dataset.public.schema.user_attributes} == {"category"}
    assert of_user(dataset, "8") == ["age=18", "occupation=8"]


def test_amounts_fall_into_ordered_bins_of_several_users():
    dataset = with_users(income=1000.5 + 137 * N)
    bins = dataset.user_features[np.argsort(dataset.user_ids.astype(int))]
    assert (bins.sum(axis=1) == 1).all()
    assert (np.diff(bins.argmax(axis=1)) >= 0).all()
    assert bins.shape[1] > 2
    assert bins.sum(axis=0).min() >= 5
    assert not set(dataset.public.schema.user_attributes[0].edges) & set(1000.5 + 137 * N)


def test_several_values_and_missing_ones():
    dataset = with_users(likes=["jazz|folk", "folk", "", "n/a", None] * 14)
    assert of_user(dataset, "0") == ["likes=folk", "likes=jazz"]
    assert of_user(dataset, "1") == ["likes=folk"]
    assert of_user(dataset, "2") == of_user(dataset, "3") == of_user(dataset, "4") == []


@pytest.mark.parametrize("cell", ["1|2", "1,2", "1; 2", "['1', '2']", '["1","2"]', [1, 2]])
def test_spellings_of_a_list(cell):
    assert of_user(with_users(tags=[cell, "3"] * 35), "0") == ["tags=1", "tags=2"]


@pytest.mark.parametrize(
    "columns",
    [
        {"who": [f"Person {n}" for n in N]},
        {"Last Name": ["Smith", "Jones"] * 35},
        {"Postal Code": [10115, 80331] * 35},
        {"area": [f"0{1000 + n}" for n in N]},
        {"contact": 491_510_000_000 + N},
        {"Date of birth": ["1990-01-01", "1985-06-30"] * 35},
    ],
)
def test_identifying_columns_never_become_attributes(columns):
    dataset = with_users(**columns)
    assert dataset.public.schema.user_attributes == ()
    assert any(next(iter(columns)) in note for note in dataset.report.notes)


def test_values_that_differ_in_case_are_one():
    users = pd.DataFrame({"user": N, "job": ["Clerk"] * 40 + ["CLERK"] * 2 + ["Vet", "vet"] * 14})
    dataset = load_dataset(PAIRS, users=users)
    assert dataset.user_features.sum(axis=0).tolist() == [42, 28]
    assert of_user(dataset, "41") == ["job=Clerk"]
    exact = load_dataset(PAIRS, ReadOptions(attribute_spelling="exact"), users=users)
    assert exact.user_features.sum(axis=0).tolist() == [40, 14, 14]


@pytest.mark.parametrize(
    "spell",
    [
        "${:,.2f}".format,
        "{:.2f} USD".format,
        "{}kg".format,
        lambda n: f"{n:,.2f} €".translate(str.maketrans(",.", ".,")),
        lambda n: f"€ {n:.2f}".replace(".", ","),
    ],
)
def test_a_price_with_its_unit_is_a_number(spell):
    prices = (0.25 + 37 * N).tolist()
    plain, spelled = (
        load_dataset(PAIRS, items=pd.DataFrame({"item": N, "price": cells})).public
        for cells in (prices, list(map(spell, prices)))
    )
    assert spelled == plain
    assert plain.catalogue.attributes[0].kind == "number"


@pytest.mark.parametrize("zeros", [0, 2000])
@pytest.mark.parametrize("name", ["category", "i_category", "Brand 2"])
def test_many_codes_are_still_a_category(name, zeros):
    codes = [*range(40), *range(40), *[0] * zeros]
    items = pd.DataFrame({"item": range(len(codes)), name: codes})
    [attribute] = load_dataset(PAIRS, items=items).public.catalogue.attributes
    assert (attribute.kind, len(attribute.values)) == ("category", 40)


def test_a_number_that_is_mostly_zero_sets_the_rest_apart():
    items = pd.DataFrame({"item": range(1000), "discount": [*range(1, 41), *[0] * 960]})
    assert load_dataset(PAIRS, items=items).public.catalogue.features.sum(0).tolist() == [960, 40]


def test_a_rare_value_is_not_published():
    dataset = with_users(job=["astronaut"] * 4 + ["clerk"] * 66)
    assert b"astronaut" not in dataset.public.content()
    assert of_user(dataset, "4") == ["job=clerk"]


def test_past_the_limit_the_commonest_values_are_kept(monkeypatch):
    monkeypatch.setitem(LIMITS, "attribute values", 2)
    dataset = with_users(job=["a"] * 10 + ["b"] * 35 + ["c"] * 25)
    assert feature_names(dataset.public.schema.user_attributes) == ["job=b", "job=c"]


def test_the_year_comes_from_the_title():
    titles = [f"2001 (part {n}) ({1950 + n % 2 * 40})" for n in N]
    dataset = load_dataset(PAIRS, items=pd.DataFrame({"movieId": N, "title": titles}))
    assert (of_item(dataset, "0"), of_item(dataset, "1")) == (["year=1950"], ["year=1990"])


def test_recbole_sequences_are_tags_but_titles_stay_whole(write):
    write("user_id:token\titem_id:token\n1\t1\n", "r/r.inter")
    head = "item_id:token\tmovie_title:token_seq\tclass:token_seq\n"
    folder = write(head + "1\tRed Sky\tWar Drama\n2\tBlue\tDrama War\n", "r/r.item").parent
    dataset = load_dataset(folder)
    assert dataset.public.catalogue.titles.tolist() == ["Red Sky", "Blue"]
    assert of_item(dataset, "1") == ["class=Drama", "class=War"]


def test_a_schema_fixes_the_user_attributes(folder):
    dataset = load_dataset(folder)
    assert of_user(dataset, "a") == ["gender=F", "age=25 to under 40"]
    assert of_user(dataset, "b") == ["age=under 25"]
    assert of_user(dataset, "c") == ["gender=M"]
    assert not dataset.public.schema.derived
    assert [note for note in dataset.report.notes if "shoe" in note]


def test_an_unlisted_item_joins_the_catalogue_unless_that_must_be_public(folder):
    catalogue = load_dataset(folder).public.catalogue
    assert (catalogue.ids.tolist(), catalogue.derived) == (["1", "2", "3", "9"], True)
    dataset = load_dataset(folder, declared_only=True)
    catalogue = dataset.public.catalogue
    assert (catalogue.ids.tolist(), catalogue.derived) == (["1", "2", "3"], False)
    assert [kind.lines.tolist() for kind in dataset.report.set_aside] == [[4]]


def test_nothing_public_comes_from_private_rows_when_only_declared_input_may(folder):
    (folder / "schema.toml").unlink()
    schema = load_dataset(folder, declared_only=True).public.schema
    assert (schema.user_attributes, schema.rating_range, schema.derived) == ((), None, False)
    (folder / "items.csv").unlink()
    with pytest.raises(FedrecError, match=r"needs a public items\.csv"):
        load_dataset(folder, declared_only=True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[1, 5]", "[1, 4]", r"interactions\.csv, line 4.*outside the rating-range"),
        ("[1, 5]", "[5, 1]", r"schema\.toml, rating-range: write the lowest"),
        ("[1, 5]", "1 to 5", r"schema\.toml: not valid TOML.*line 2"),
        ("rating-range", "ratings", r"schema\.toml, ratings: unknown key"),
        ("[25, 40]", "[40, 25]", r"schema\.toml, user\.age: .*ascending"),
        ('"category"', '"text"', r"schema\.toml, user\.gender\.kind"),
    ],
)
def test_schema_errors(old, new, cause, folder):
    (folder / "schema.toml").write_text(SCHEMA.replace(old, new))
    with pytest.raises(FedrecError, match=cause):
        load_dataset(folder)


def test_a_user_described_by_hand():
    attributes = [
        Attribute(name="age", kind="number", edges=(25, 40)),
        Attribute(name="likes", kind="tags", values=("folk", "jazz")),
    ]
    assert encode_values(attributes, {"Age": "40", "likes": "jazz"}).tolist() == [0, 0, 1, 0, 1]
    with pytest.raises(FedrecError, match=r"'rock'.*folk, jazz"):
        encode_values(attributes, {"likes": "rock"})
    with pytest.raises(FedrecError, match=r"'height'.*age, likes"):
        encode_values(attributes, {"height": "2"})


def test_a_partition_column_may_come_from_the_interactions():
    frame = pd.DataFrame({"user": list("baa"), "item": [1, 1, 2], "Shop": ["x", "y", "y"]})
    assert load_dataset(frame, keep_column="shop").user_table["shop"].tolist() == ["y", "x"]
    with pytest.raises(FedrecError, match=r"row 3.*second value for user 'a'"):
        load_dataset(frame.assign(Shop=list("xyz")), keep_column="shop")
