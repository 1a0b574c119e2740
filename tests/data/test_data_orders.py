"""Orders with their lines, Shopify's exports, columns of dates and named titles."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedrec_flwr
from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.description import describe
from fedrec_flwr.data.reading.loading import load_dataset, read_items
from fedrec_flwr.errors import FedrecError


def liked(dataset):
    rows = dataset.interactions.merged()
    rows = rows if rows.strength is None else rows.take(rows.strength > 0)
    return {*zip(dataset.user_ids[rows.user], dataset.public.catalogue.ids[rows.item], strict=True)}


@given(
    st.integers(0, 99),
    st.sampled_from([("order_id", "order_id"), ("id", "order_id"), ("InvoiceNo", "Invoice")]),
    st.sampled_from([("orders", "order_items"), ("Invoices", "InvoiceLines"), ("sales", "lines")]),
)
def test_orders_and_lines_give_what_their_join_gives(tmp_path_factory, seed, keys, names):
    luck, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("orders")
    orders = pd.DataFrame({"key": luck.permutation(30), "customer_id": luck.integers(9, size=30)})
    orders["date"] = luck.integers(1_700_000_000, 1_710_000_000, 30)
    lines = pd.DataFrame({"id": range(90), "key": luck.integers(32, size=90)})
    lines = lines.assign(product_id=luck.integers(12, size=90), qty=luck.integers(1, 4, 90))
    for table, key, name in zip((orders, lines), keys, names, strict=True):
        table.rename(columns={"key": key}).to_csv(folder / f"{name}.csv", index=False)
    dataset, joined = load_dataset(folder), lines.merge(orders, on="key")
    assert dataset.fingerprint == load_dataset(joined, ReadOptions(order_column="key")).fingerprint
    assert sum(len(kind.lines) for kind in dataset.report.lost) == len(lines) - len(joined)


ORDERS = "id,number,customer,status\n1,2,ann,paid\n2,1,bo,cancelled\n3,3,cy,paid\n"


@pytest.mark.parametrize(
    ("orders", "lines", "cause"),
    [
        (ORDERS, "order,sku\n1,mug\n2,cap\n", "several keys fit.*order-key"),
        (ORDERS, "id,parent,sku\n1,1,mug\n2,2,cap\n", "no key plainly fits.*order-key"),
        (ORDERS, "order_id,sku\n7,mug\n8,cap\n", "no key plainly fits"),
        ("id,customer\n1,ann\n1,bo\n", "order_id,sku\n1,mug\n", "line 3.*key of two orders"),
    ],
)
def test_a_doubtful_join_is_refused(write, tmp_path, orders, lines, cause):
    write(orders, "orders.csv")
    write(lines, "order_lines.csv")
    with pytest.raises(FedrecError, match=cause):
        load_dataset(tmp_path)


def test_site_toml_says_how_to_join(write, tmp_path):
    write(ORDERS, "kopf.csv")
    write("parent,sku,status\n1,mug,open\n2,cap,open\n3,cap,returned\n3,mug,open\n", "pos.csv")
    keys = 'interactions-file = "pos.csv"\norders-file = "kopf.csv"\norder-key = "id=parent"\n'
    write(keys, "site.toml")
    assert liked(load_dataset(tmp_path)) == {("ann", "mug"), ("cy", "mug")}


SHOPIFY = """\
Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem name,Lineitem sku,Cancelled at
#1,eve@example.org,paid,2024-05-01 09:00:00 +0200,1,Sock - Red / S,'001,
#1,,,,2,Pot,,
#2,fay@example.org,refunded,2024-05-02 09:00:00 +0200,1,Sock - Red / M,'002,
#2,fay@example.org,,2024-05-02 09:00:00 +0200,1,Sock - Red / S,'001,
#3,gus@example.org,paid,2024-05-03 09:00:00 +0200,1,Sock - Red / S,'001,2024-05-04 09:00:00 +0200
#3,gus@example.org,,2024-05-03 09:00:00 +0200,1,Sock - Red / M,'002,
#4,EVE@example.org,partially_refunded,2024-05-05 09:00:00 +0200,1,Sock - Red / M,'002,
"""
PRODUCTS = """\
Handle,Title,Body (HTML),Vendor,Option1 Value,Option2 Value,Variant SKU,Cost per item,Image Src
sock,Sock,<p>Warm &amp; soft</p>,Knit,Red,S,'001,2,a.png
sock,,,,Red,M,'002,2,b.png
sock,,,,,,,,c.png
pot,Pot,,Clay,Default Title,,,5,d.png
"""


@given(st.permutations(SHOPIFY.splitlines()[1:]))
def test_a_refund_or_a_cancellation_holds_for_a_whole_shopify_order(tmp_path_factory, lines):
    file = tmp_path_factory.mktemp("shopify") / "orders_export.csv"
    file.write_text("\n".join([SHOPIFY.splitlines()[0], *lines, ""]))
    dataset = load_dataset(file)
    assert liked(dataset) == {("eve@example.org", "001"), ("eve@example.org", "002")}
    assert len(dataset.interactions) == 6 and len(dataset.user_ids) == 3
    assert "Lineitem name" in describe(dataset)


def test_shopify_s_products_are_one_item_a_variant(write, tmp_path):
    items = read_items(write(PRODUCTS, "products_export.csv")).set_index("item")
    assert items["title"].to_dict() == {
        "001": "Sock - Red / S",
        "002": "Sock - Red / M",
        "Pot": "Pot",
    }
    assert items.loc["002", ["Handle", "Vendor", "description"]].tolist() == [
        "sock",
        "Knit",
        "Warm & soft",
    ]
    assert "Cost per item" not in items
    with pytest.raises(FedrecError, match=r"line 3.*'Sock' has no row with a title"):
        read_items(write(PRODUCTS.replace("sock,,,,Red", "Sock,,,,Red"), "other/products.csv"))
    write(SHOPIFY, "orders_export.csv")
    write(
        "Customer ID,Email,Tags\n'71,Eve@example.org,a\n'72,fay@example.org,b\n",
        "customers_export.csv",
    )
    dataset = load_dataset(tmp_path)
    assert dataset.user_table["Tags"].tolist() == ["a", "b", ""]
    again = load_dataset(tmp_path, public=dataset.public)
    assert ("eve@example.org", "Pot") in liked(dataset) and again.fingerprint == dataset.fingerprint


def test_a_shop_without_skus_has_its_lines_names_for_items(load):
    dataset = load(SHOPIFY.replace("'001", ""))
    assert dataset.public.catalogue.ids.tolist() == ["002", "Pot", "Sock - Red / S"]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("Datum", "31.01.2024"),
        ("Datum", "45322"),
        ("shipped", "2024-01-31T00:00:00Z"),
        ("jour", "31 Jan 2024"),
        ("dt", "20240131"),
        ("sale time", "1706659200"),
        ("date", "2024013100"),
        ("date", "202401310000"),
    ],
)
def test_the_only_column_of_dates_is_the_time(load, name, cell):
    content = f"user,item,phone,version,{name}\na,b,1706659201,1.2.10,{cell}\n"
    assert load(content).interactions.time.tolist() == [pd.Timestamp("2024-01-31").timestamp()]
    assert load(content, time_column="none").interactions.time is None


@pytest.mark.parametrize("names", ["paid,shipped", "date of birth,note"])
def test_doubtful_columns_of_dates_are_asked_about(load, names):
    second = "2024-02-01" if "shipped" in names else "x"
    with pytest.raises(FedrecError, match="Set time-column=3"):
        load(f"user,item,{names}\na,b,2024-01-31,{second}\n")


def test_under_a_budget_no_row_chooses_the_time_column(write, tmp_path):
    write("user,item,Datum\na,b,2024-01-31\n", "interactions.csv")
    write("item\nb\n", "items.csv")
    with pytest.raises(FedrecError, match="Set time-column=3"):
        load_dataset(tmp_path, declared_only=True)


def test_title_column_names_a_column_of_the_items_file(write, tmp_path):
    write("user,item\na,1\n", "interactions.csv")
    write("ID,Title,Название\n1,x,Чайник\n", "items.csv")
    options = ReadOptions(title_column="Название")
    dataset = load_dataset(tmp_path, options)
    assert dataset.public.catalogue.titles.tolist() == ["Чайник"]
    assert len(load_dataset(tmp_path / "interactions.csv", options, public=dataset.public).user_ids)
    with pytest.raises(FedrecError, match="title-column='Nom' is absent"):
        load_dataset(tmp_path, ReadOptions(title_column="Nom"))


@pytest.mark.parametrize(
    ("kinds", "others"),
    [
        (["红茶叶", "登山鞋", "铅笔盒"], ["优质", "新款", "家用", "便携", "进口"]),
        (["りんごジュース", "えんぴつ", "スニーカー"], ["赤い", "青い", "安い", "軽い", "高級"]),
        (["ชาเขียว", "รองเท้า", "สมุด"], ["ใหม่", "ถูก", "แพง", "เล็ก", "พิเศษ"]),
        ([" चाय", " जूते", " किताब"], ["नया", "सस्ता", "बड़ा", "छोटा", "ख़ास"]),
    ],
)
def test_new_items_are_found_by_titles_in_any_script(kinds, others):
    titles = {
        f"{k}-{n}": word + kind for k, kind in enumerate(kinds) for n, word in enumerate(others)
    }
    items = pd.DataFrame({"item": list(titles), "名称": list(titles.values())})
    new = items["item"].str.endswith("-4")
    rows = [(user, f"{user % 3}-{n}") for user in range(60) for n in range(4) if n != user % 4]
    settings = {"clients": 3, "rounds": 0, "split": "none", "progress": False}
    settings["title_column"] = "名称"
    run = fedrec_flwr.train(
        pd.DataFrame(rows, columns=["user", "item"]), items=items[~new], **settings
    )
    run.add_items(items[new])
    best = run.recommend(range(3), 1, candidates=items["item"][new].tolist())
    assert best["item"].tolist() == ["0-4", "1-4", "2-4"]
