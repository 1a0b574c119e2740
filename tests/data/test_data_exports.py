"""Real exports: guests, parts, lists in cells, and the column names of shops and of Amazon."""

import io
import json

import pandas as pd
import pytest

from fedrec_flwr.config.read_options import ReadOptions, format_1_reading
from fedrec_flwr.data.description import describe
from fedrec_flwr.data.reading.loading import load_dataset, read_items, read_pairs
from fedrec_flwr.errors import FedrecError

PAIRS = [("a", "1"), ("a", "2"), ("b", "2")]
HEAD = "user,item\n"


@pytest.fixture
def pairs_of(rows_of):
    return lambda dataset: [row[:2] for row in rows_of(dataset)]


@pytest.mark.parametrize("mark", ["NA", "NULL", "\\N", "nan"])
def test_a_missing_id_is_nobody_unless_the_user_says_so(mark, load, pairs_of):
    content = f"{HEAD}{mark},1\nNan,{mark}\nNan,2\nguest,3\n"
    dataset = load(content, missing_ids="guest")
    assert pairs_of(dataset) == [("Nan", "2")]
    assert dataset.public.catalogue.ids.tolist() == ["2"]
    aside = {kind.reason: kind.lines.tolist() for kind in dataset.report.set_aside}
    assert aside == {"with no user": [2, 5], "with no item": [3]}
    assert len(pairs_of(load(content, missing_ids="none"))) == 4


def test_inspect_shows_ids_and_a_user_with_an_outsized_share(load):
    content = HEAD + "".join(f"u{n % 50},p{n}\n" for n in range(150))
    text = describe(load(content))
    assert "such as u0, u1, u2" in text and "such as p0, p1, p2" in text
    assert "of the rows" not in text
    crowded = load(content + "".join(f"0,p{n}\n" for n in range(150)))
    assert "user '0' holds 50% of the rows" in describe(crowded)
    assert "One user holds an outsized share" in describe(crowded, short=True)


def parquet(**columns):
    return pd.DataFrame(columns).to_parquet()


FOLDERS = {
    "days": {
        "sales_2024-01-30.csv": HEAD + "a,1\na,2\n",
        "sales_2024-01-31.csv": HEAD,
        "sales_2024-02-01.csv": "Item;User;note\n2;b;x\n",
    },
    "months": {"January.csv": HEAD + "a,1\na,2\n", "Feb.csv": HEAD + "b,2\n"},
    "Spark": {
        "_SUCCESS": "",
        "part-00000-5e1f-c000.snappy.parquet": parquet(user=["a", "a"], item=[1, 2]),
        "part-00001-5e1f-c000.snappy.parquet": parquet(user=["b"], item=[2]),
    },
    "Hadoop": {"part-00000": "a,1\na,2\n", "part-00001": "", "part-00002": "b,2\n"},
    "Hive": {
        "interactions.parquet/user=a/part-0.parquet": parquet(item=[1, 2]),
        "interactions.parquet/user=b/part-0.parquet": parquet(item=[2]),
        "interactions.parquet/user=b/.part-0.parquet.crc": "x",
    },
    "RecBole": {
        f"shop.{split}.inter": f"user_id:token\titem_id:token\n{user}\t{item}\n"
        for split, (user, item) in zip(("train", "valid", "test"), PAIRS, strict=True)
    },
    "ReChorus": {
        "train.csv": "user_id\titem_id\na\t1\n",
        "dev.csv": "user_id\titem_id\tneg_items\na\t2\t[7, 8]\n",
        "test.csv": "user_id\titem_id\tneg_items\nb\t2\t[7, 9]\n",
        "item_meta.csv": "item_id\ti_category\n1\t0\n2\t0\n",
    },
}


@pytest.mark.parametrize("case", FOLDERS)
def test_folders_of_parts(case, write, tmp_path, pairs_of):
    for name, content in FOLDERS[case].items():
        write(content, name)
    assert pairs_of(load_dataset(tmp_path)) == PAIRS


@pytest.mark.parametrize("names", [("train", "dev", "test"), ("day-2", "day-9", "day-10")])
def test_parts_come_in_their_order(names, write, tmp_path):
    for item, name in enumerate(names):
        write(f"{HEAD}a,{item}\n", f"{name}.csv")
    rows = load_dataset(tmp_path, ReadOptions(time_column="order")).interactions
    assert rows.time.tolist() == [0, 1, 2]


def test_a_fault_is_placed_in_its_part(write, tmp_path):
    write("user,item,rating\na,1,4\n,1,4\n", "1.csv")
    write("user,item,rating\n,2,4\nb,2,3\n", "2.csv")
    aside = load_dataset(tmp_path).report.set_aside
    assert [(kind.file[-5:], kind.lines.tolist()) for kind in aside] == [
        ("1.csv", [3]),
        ("2.csv", [2]),
    ]
    write("user,item,rating\nc,2,4\nc,3,good\n", "3.csv")
    with pytest.raises(FedrecError, match=r"3\.csv, line 3, column 'rating'"):
        load_dataset(tmp_path)
    write("customer,item\nc,2\n", "3.csv")
    with pytest.raises(FedrecError, match=r"3\.csv: its columns differ"):
        load_dataset(tmp_path)


def test_unrelated_tables_are_not_parts(write, tmp_path):
    write(HEAD + "a,1\n", "orders.csv")
    write(HEAD + "a,2\n", "complaints.csv")
    with pytest.raises(FedrecError, match="no interactions file"):
        load_dataset(tmp_path)


RECORDS = [{"user": user, "item": item} for user, item in PAIRS]
SHAPES = {
    "brackets": 'user,item_ids\na,"[1, 2]"\nb,[2]\nc,[]\n',
    "quoted": "user,items\na,\"['1', '2']\"\nb,['2']\n",
    "NumPy": "user,items\na,[1 2]\nb,[2]\n",
    "Postgres": 'user,items\na,"{1,2}"\nb,{2}\n',
    "bars": "user,item_ids\na,1|2\nb,2\n",
    "Parquet lists": parquet(user=["a", "b"], items=[[1, 2], [2]]),
    "JSON Lines of lists": '{"user": "a", "items": [1, 2]}\n{"user": "b", "items": [2]}\n',
    "user to items": json.dumps({"a": [1, 2], "b": [2]}, indent=2),
    "user to ratings": json.dumps({"a": {"1": 5, "2": 4}, "b": {"2": 3}}),
    "user to records": json.dumps({"a": [{"item": 1}, {"item": 2}], "b": [{"item": 2}]}),
    "wrapped records": json.dumps({"count": 3, "data": RECORDS}),
    "columns": json.dumps(pd.DataFrame(RECORDS).to_dict("list")),
    "pandas": pd.DataFrame(RECORDS).to_json(),
    "pandas by index": pd.DataFrame(RECORDS).to_json(orient="index"),
    "Shopify": "Name,Email,Lineitem name,Lineitem sku\n#1,a,Mug,1\n#1,a,Cup,2\n#2,b,Cup,2\n",
    "Amazon 2023": "".join(
        json.dumps({"title": "Fine", "text": "", "asin": 9, "parent_asin": i, "user_id": u}) + "\n"
        for u, i in PAIRS
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_other_shapes_of_the_same_pairs(shape, load, pairs_of):
    dataset = load(SHAPES[shape])
    assert pairs_of(dataset) == PAIRS
    assert (dataset.public.catalogue.titles is not None) == (shape == "Shopify")


def test_lists_that_run_beside_the_items(load, rows_of):
    content = 'user,items,ratings,date\na,"[1, 2]","[5, 3]",1970-01-02\n'
    assert rows_of(load(content)) == [("a", "1", 5, 86_400), ("a", "2", 3, 86_400)]


def test_an_object_of_items_and_their_codes(write):
    items = read_items(write(json.dumps({"1": [7, 8], "2": [8]})))
    assert items.to_dict("list") == {"item": ["1", "2"], "tags": ["7|8", "8"]}


@pytest.mark.parametrize(("item", "user"), [("B00FAKE001", "AFAKEUSER01"), ("item_7", "u3")])
def test_ids_show_that_the_item_comes_first(item, user, write, pairs_of):
    path = write(f"{item},{user},5.0,1700000000\n")
    assert pairs_of(load_dataset(path)) == [(user, item)]
    assert read_pairs(path).to_numpy().tolist() == [[user, item]]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (SHAPES["brackets"], {"layout": "pairs"}),
        (SHAPES["Amazon 2023"], {"item_column": "asin"}),
        ("B00FAKE001,AFAKEUSER01,5\n", {"user_column": "1", "item_column": "2"}),
    ],
)
def test_a_trained_catalogue_decides_what_an_item_is(content, options, write):
    path, plain = write(content), format_1_reading({})
    trained = load_dataset(path, ReadOptions(**plain, **options))
    again = load_dataset(path, ReadOptions(**plain), public=trained.public)
    assert again.fingerprint == trained.fingerprint != load_dataset(path).fingerprint


def test_a_hidden_sheet_is_not_read(load, pairs_of):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as book:
        pd.DataFrame(RECORDS).to_excel(book, sheet_name="orders", index=False)
        pd.DataFrame(RECORDS[:2]).to_excel(book, sheet_name="old", index=False)
        book.sheets["old"].sheet_state = "hidden"
    assert pairs_of(load(buffer.getvalue(), "book.xlsx")) == PAIRS
