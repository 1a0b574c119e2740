"""The same rows, however they were saved."""

import gzip
import io
import json
import zipfile

import pandas as pd
import pytest

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading import parsing
from fedrec_flwr.data.reading.loading import load_dataset, read_items, read_pairs
from fedrec_flwr.errors import FedrecError

ROWS = [
    ("007", "10", 4.5, 1_700_000_000),
    ("007", "Na", 2.0, 1_700_000_100),
    ("7", "10", 3.0, 1_700_000_200),
    ("7", "12345678901234567890123", 1.0, 1_700_000_300),
    ("Zoë", "10", 5.0, 1_700_000_400),
]
NAMES = ["user", "item", "rating", "timestamp"]
FRAME = pd.DataFrame(ROWS, columns=NAMES)


def text(separator=",", header=NAMES, cell="{}", rows=ROWS):
    lines = [header, *rows] if header else rows
    return "".join(separator.join(map(cell.format, line)) + "\n" for line in lines)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(**settings):
    buffer = io.BytesIO()
    FRAME.to_excel(buffer, **settings)
    return buffer.getvalue()


FORMS = {
    "plain": text(),
    "byte-order mark": text().encode("utf-8-sig"),
    "CRLF": text().replace("\n", "\r\n"),
    "CR": text().replace("\n", "\r"),
    "no final line break": text()[:-1],
    "UTF-16 with tabs": text("\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-8 under a comment": "# café\n" + text(),
    "decimal commas": text(";").replace(".", ","),
    "announced separator": "sep=;\n" + text(";"),
    "bars": text("|"),
    "colons, no header": text("::", None),
    "spaces, no header": text(" ", None),
    "runs of spaces": text("   "),
    "quotes": text(cell='"{}"'),
    "spaces around cells": text(cell=" {} "),
    "spaces around quotes": text(cell=' "{}" '),
    "title": "Ratings, as exported\n\n" + text(),
    "padded title": "Ratings,,,\n,,,\n" + text(),
    "underlined header": text().replace("\n", "\n----,----,---,---\n", 1),
    "empty rows": text().replace("\n", "\n\n,,,\n"),
    "repeated header": text(rows=ROWS[:2]) + text(rows=ROWS[2:]),
    "totals": text() + "Total,,15.5,\n",
    "trailing separator": text().replace("\n", ",\n"),
    "trailing separator on some rows": text().replace("00\n7", "00,,\n7"),
    "trailing spaces": text(" ", None).replace("\n", " \n"),
    "backslashes before quotes": text(header=[*NAMES, "note"]).replace(
        "00\n", '00,"a \\"b\\", c"\n'
    ),
    "line break in the header": FRAME.assign(**{"a\nnote": "x"}).to_csv(index=False),
    "pandas index": FRAME.to_csv(),
    "R row names": FRAME.set_axis(range(1, 6)).to_csv(index_label=False),
    "extra columns": FRAME.assign(review='So, "good"', price=3).to_csv(index=False),
    "line breaks in a cell": FRAME.assign(review="a\nb,c").to_csv(index=False),
    "a zero byte in a cell": text().replace("\n", ",a\0b\n"),
    "long cell": FRAME.assign(review="a,\n" * 50_000).to_csv(index=False),
    "other order": FRAME.iloc[::-1, ::-1].to_csv(index=False),
    "MovieLens names": text(header=["userId", "movieId", "rating", "timestamp"]),
    "shop names": text(header=["Customer ID", "PRODUCT", "Rating (1-5)", "Order Date"]),
    "Amazon names": text(header=["reviewerID", "asin", "overall", "unixReviewTime"]),
    "RecBole": text("\t", ["user_id:token", "item_id:token", "rating:float", "timestamp:float"]),
    "milliseconds": FRAME.assign(timestamp=FRAME["timestamp"] * 1000).to_csv(index=False),
    "gzip": gzip.compress(text().encode()),
    "zip": zipped({"export/data.csv": text(), "__MACOSX/._data.csv": "x"}),
    "JSON Lines": FRAME.to_json(orient="records", lines=True),
    "JSON list": json.dumps(FRAME.to_dict("records"), indent=2),
    "Parquet": FRAME.to_parquet(),
    "xlsx": workbook(index=False),
    "xlsx with margins": workbook(startrow=2, startcol=1),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form, load, rows_of):
    assert rows_of(load(FORMS[form])) == ROWS


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.set_index(["user", "item"]),
        FRAME.astype("category"),
        FRAME.astype(object),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.set_axis(range(4), axis=1),
        FRAME.assign(user=FRAME["user"].str.encode("utf-8")),
        FRAME.assign(rating=pd.arrays.SparseArray(FRAME["rating"])),
        FRAME.assign(timestamp=pd.to_datetime(FRAME["timestamp"], unit="s", utc=True)),
    ],
)
def test_dataframes(frame, rows_of):
    assert rows_of(load_dataset(frame)) == ROWS


def test_ids_that_became_floats_beside_a_gap_stay_whole(rows_of):
    frame = pd.DataFrame({"user": [1, None, 2], "item": [5, 6, 7]})
    assert [row[:2] for row in rows_of(load_dataset(frame))] == [("1", "5"), ("2", "7")]


@pytest.mark.parametrize("form", ["plain", "quotes", "empty rows", "line breaks in a cell"])
def test_block_boundaries_change_nothing(form, load, rows_of, monkeypatch):
    monkeypatch.setattr(parsing, "_BLOCK_BYTES", 70)
    assert rows_of(load(FORMS[form])) == ROWS


def test_options_name_what_cannot_be_detected(load, rows_of):
    content = "кто~что~оценка~x\n9~Юлия~4~9\n".encode("cp1251")
    columns = {"user_column": "кто", "item_column": "2", "rating_column": "оценка"}
    dataset = load(content, encoding="cp1251", separator="~", **columns)
    assert rows_of(dataset) == [("9", "Юлия", 4, None)]


def test_ratings_and_times_can_be_switched_off(load, rows_of):
    dataset = load(text(), rating_column="none", time_column="none")
    assert rows_of(dataset) == [(user, item, None, None) for user, item, *_ in ROWS]


def test_lists_of_a_published_split_are_joined(write, rows_of):
    write("0 5 6 7 8 9\n1 5\n2 6 7\n", "lists/train.txt")
    folder = write("0 1\n1 1 2 3 4 6\n2\n3 9 8\n", "lists/test.txt").parent
    expected = {"0": "156789", "1": "123456", "2": "67", "3": "89"}
    pairs = [(user, item, None, None) for user, items in expected.items() for item in items]
    assert rows_of(load_dataset(folder)) == pairs


def test_an_archive_of_a_folder(load, rows_of):
    files = {"shop/ratings.csv": text(), "shop/items.csv": "item,title\n10,Ten\n"}
    dataset = load(zipped(files), "shop.zip")
    assert rows_of(dataset) == ROWS
    assert dataset.public.catalogue.titles.tolist() == ["Ten", "", ""]


def test_line_breaks_in_many_cells_of_a_file_without_a_header(load, rows_of):
    content = text(header=None).replace("\n", ',"one\ntwo\nthree; four"\n')
    assert rows_of(load(content, rating_column="3")) == ROWS


def test_stray_quotes_among_tabs_swallow_no_rows(load, rows_of):
    content = 'user\titem\tnote\n1\ta\t"so\n2\tb\tfine\n3\tc\t12"\n'
    assert [row[:2] for row in rows_of(load(content))] == [("1", "a"), ("2", "b"), ("3", "c")]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["-10", "0.25", "1e3"], {}, [-10, 0.25, 1000]),
        (['"1,234,567"', "12"], {}, [1_234_567, 12]),
        (['"1,234"', "12"], {"decimal": "point"}, [1234, 12]),
        (["1.234", "12"], {"decimal": "comma"}, [1234, 12]),
        (["yes", "No", "TRUE"], {}, [1, 0, 1]),
        (["4", "", "n/a"], {}, [4, None, None]),
    ],
)
def test_ratings_on_any_scale(cells, options, expected, load, rows_of):
    content = "user,item,rating\n" + "".join(f"u,{at},{cell}\n" for at, cell in enumerate(cells))
    assert [row[2] for row in rows_of(load(content, **options))] == expected


def test_pairs_keep_their_order_and_repeats(write):
    pairs = read_pairs(write("Movie ID;User ID;x\n007;b;1\n7;a;2\n007;b;3\n"))
    assert pairs.to_dict("list") == {"user": ["b", "a", "b"], "item": ["007", "7", "007"]}


@pytest.mark.parametrize(
    "content",
    [
        "item\nA 1\nB 2\n",
        "Item ID\nA 1\nB 2\n",
        "My picks\n\nitem\nA 1\nB 2\n",
        "item,\nA 1,\nB 2,\n",
        "sep=;\nitem\nA 1\nB 2\nA 1\n",
    ],
)
def test_candidates_in_one_column(content, write):
    assert read_items(write(content)).to_dict("list") == {"item": ["A 1", "B 2"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_titles_survive_a_spreadsheet_encoding(encoding, write):
    titles = ["Amélie", "Œuvre à 5 €", "“Große” Straße", "=1+1", "<b>"]
    content = "item;title\n" + "".join(f"{at};{title}\n" for at, title in enumerate(titles))
    # A byte-order mark wins over the option, which may be meant for another file.
    options = ReadOptions(encoding=None if encoding == "utf-8" else "cp1252")
    assert read_items(write(content.encode(encoding)), options)["title"].tolist() == titles


@pytest.mark.parametrize("encoding", ["cp1251", "cp1252", "shift_jis"])
def test_a_legacy_encoding_is_never_guessed(encoding, load):
    item = "Café" if encoding == "cp1252" else "Платье"
    content = f"user,item\na,b\nc,{item}\n".encode(encoding)
    with pytest.raises(FedrecError, match=r"line 3: not text in UTF-8.*set encoding"):
        load(content)
    assert item in load(content, encoding=encoding).public.catalogue.ids


def test_a_column_of_reviews_is_no_rating_in_a_file_without_a_header(tmp_path):
    lines = (f'u{n % 9},i{n},{n % 5 + 1},2020-10-10,"review {n}\nsecond, line"' for n in range(60))
    (tmp_path / "reviews.csv").write_text("\n".join(lines) + "\n")
    assert set(load_dataset(tmp_path / "reviews.csv").interactions.rating) == {1, 2, 3, 4, 5}
