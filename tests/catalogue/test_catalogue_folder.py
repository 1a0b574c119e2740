import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading.loading import load_public
from fedrec_flwr.data.sites import read_site
from fedrec_flwr.errors import FedrecError

A = "sku,title\n007,Casablanca (1942)\n008,Heat (1995)\n009,Alien (1979)\n010,Solaris (1971)\n"
B = "sku,title\nb1,Casablanca (1943)\nb2,Heat (1995)\nb3,Solaris (1972)\n"
REVIEW = Path("out/review.csv")


def written():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


def test_the_overlap_is_reported_and_a_second_run_changes_nothing(consortium):
    lines = consortium.run(a=A, b=B, c="sku,title\nc1,Heat\nc2,Alien\n").stdout.splitlines()
    table = [line.split() for line in lines if line[:2] in ("a ", "b ", "c ")]
    assert table == [list("a42412"), list("b32131"), list("c20212")]
    before = written()
    assert consortium.run().exit_code == 0 and written() == before


@pytest.mark.parametrize(
    "form", [{}, {"sep": ";", "encoding": "cp1252"}, {"sep": "\t", "encoding": "utf-16"}]
)
def test_decisions_and_remarks_outlast_runs_and_spreadsheets(consortium, form):
    assert consortium.matched(a=A, b=B) == {"008 b2"}
    review = consortium.read("review.csv").assign(same=["YES", ""], Note=["=vérifié", "ask b"])
    review.loc[2, ["same", "item", "other item"]] = "no", "b=b2", "a=008"
    review.iloc[:, ::-1].to_csv(REVIEW, index=False, **form)
    consortium.options = ["--encoding=cp1252"] * (form.get("encoding") == "cp1252")
    for _ in range(2):
        assert consortium.matched() == {"007 b1"} and consortium.doubts() == {"010 b3"}
        assert consortium.read("review.csv")["Note"].tolist() == ["'=vérifié", "ask b", ""]
    assert "no member lists, and are kept: 1" in consortium.run(a=A, b=B.replace("b1", "b9")).stdout
    assert consortium.matched(a=A, b=B) == {"007 b1"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("same,item,other item\nperhaps,a=007,b=b1\n", "line 2, column 'same': 'perhaps'"),
        ("same,item,other item\nyes,007,b1\n", "MEMBER=CODE"),
        ("item,title,other item\na=007,x,b=b1\n", "must name each of these once"),
        ("same,item,other item\nyes,a=007,b=b1\nyes,b=b1,a=009\nno,a=009,a=007\n", "line 4: it"),
    ],
)
def test_a_review_that_makes_no_sense_is_refused_and_nothing_changes(consortium, text, cause):
    consortium.run(a=A, b=B)
    REVIEW.write_text(text)
    before, result = written(), consortium.run()
    assert result.exit_code == 1 and cause in result.stderr and written() == before


def test_items_keep_their_ids_and_no_id_is_used_again(consortium):
    consortium.run(a=A, b=B)
    first = consortium.item_of()
    consortium.run(b=B, a=A.replace("010,Solaris (1971)\n", ""))
    consortium.run(c="sku,title\nc1,Airplane (1980)\nc2,Alien (1979)\n", b=B, a=A)
    now = consortium.item_of()
    assert {code for code in first if now[code] != first[code]} == {"010"}
    assert now["c2"] == first["009"] and not {now["c1"], now["010"]} & set(first.values())
    assert "out of date: c." in consortium.run(a=A, b=B).stdout


def test_the_public_folder_holds_one_vocabulary_and_no_codes_or_exact_amounts(consortium):
    a = "sku,title,genres,cost\n" + "".join(f"a{n},A {n},Sci-Fi|War,{n}.37\n" for n in range(40))
    b = 'sku,title,Genre,ean\nb1,=1+1,"sci fi, =noir",036000291452\n"=B(2)",@b,=Noir,\n-5,c,,\n'
    consortium.run(a=a, b=b)
    assert list(consortium.item_of())[-3:] == ["b1", "'=B(2)", "-5"]
    catalogue, items = load_public("out/public").catalogue, consortium.read("public/items.csv")
    cost, genres = catalogue.attributes
    assert genres.values == ("'=noir", "Sci-Fi", "War") and not catalogue.derived
    row = catalogue.rows_of([consortium.item_of()["b1"]])[0]
    assert catalogue.titles[row] == "=1+1" and catalogue.features[row, -3:].tolist() == [1, 1, 0]
    assert list(items) == ["item", "title", "cost", "genres"]
    assert set(items["cost"]) == {"", *cost.labels}
    assert not items.map(lambda cell: cell.startswith(("=", "@"))).any().any()


def test_what_people_declare_in_the_schema_is_kept(consortium):
    consortium.run(a=A, b=B)
    declared = 'rating-range = [1, 10]\n[user.tier]\nkind = "category"\nvalues = ["x", "y"]\n'
    Path("out/public/schema.toml").write_text(declared)
    consortium.run()
    schema = load_public("out/public").schema
    assert schema.rating_range == (1, 10) and schema.user_attributes[0].values == ("x", "y")


@pytest.mark.parametrize(
    ("members", "there", "cause"),
    [
        (["a=a.csv", "A=a.csv"], "", "Two members"),
        (["a.csv"], "", "NAME=ITEMS_FILE"),
        (["../a=a.csv"], "", "cannot name"),
        (["Public=a.csv"], "", "cannot name a member"),
        (["a=a.csv", "b=none.csv"], "", "none.csv"),
        (["a=a.csv", "b=bare.csv"], "", "nothing to match on"),
        (["a=a.csv"], "public/items.csv", "nothing is overwritten"),
        (["a=a.csv"], "a/codes.csv", "nothing is overwritten"),
        (["a=a.csv"], "review.xlsx", "review.csv alone"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(fedrec, members, there, cause):
    Path("a.csv").write_text(A)
    Path("bare.csv").write_text("sku,price\nb1,3\n")
    if there:
        Path("out", there).parent.mkdir(parents=True)
        Path("out", there).write_text("mine")
    before, result = written(), fedrec("catalogue", "out", *members)
    assert result.exit_code == 1 and cause in result.stderr and written() == before


def test_the_guide_s_commands_let_a_site_read_its_own_codes(block, small_data):
    items = pd.read_csv(small_data / "items.csv")
    items["title"] = [f"Film {item} (1999)" for item in items["item"]]
    for member, part in (("north", items), ("south", items[::2].assign(item=range(500, 560)))):
        Path(member).mkdir()
        part.to_csv(f"{member}/items.csv", index=False)
    shutil.copy(small_data / "interactions.csv", "north/sales.csv")
    subprocess.run(["sh", "-ec", block("catalogue.md", "sh", "north=")], check=True)
    shutil.copy("shared/north/codes.csv", "north")
    site = read_site(Path("north"), ReadOptions(), load_public("shared/public"))
    assert len(site.interactions) == 6000 and len(site.public.catalogue) == len(items)
    assert sorted(site.catalogue_shown.ids) == sorted(items["item"].astype(str))


def test_codes_fit_their_own_catalogue_as_it_grows_and_no_other(consortium, fedrec):
    consortium.run(a=A, b=B)
    shutil.copytree("out/a", "site")
    Path("site/interactions.csv").write_text("user,item\nann,008\n")
    consortium.run(a=A + "011,Brazil (1985)\n", b=B)
    dataset = read_site(Path("site"), ReadOptions(), load_public("out/public"))
    assert dataset.public.catalogue.titles[dataset.interactions.item].tolist() == ["Heat (1995)"]
    assert fedrec("catalogue", "other", "a=a.csv", "b=b.csv").exit_code == 0
    with pytest.raises(FedrecError, match=r"codes\.csv: none of its items.*from another"):
        read_site(Path("site"), ReadOptions(), load_public("other/public"))
    shutil.copy("other/a/codes.csv", "out/a")
    assert "is from another catalogue" in consortium.run().stderr


def test_a_folder_of_format_1_keeps_its_ids(consortium):
    Path("out/a").mkdir(parents=True)
    Path("out/catalogue.json").write_text('{"format": 1, "members": ["a"], "last-item": 5}')
    Path("out/a/codes.csv").write_text("code,item\n008,item-5\n")
    assert consortium.matched(a=A, b=B) == {"008 b2"} and consortium.item_of()["b2"] == "item-5"
