"""Python, the command line, HTTP and the prepared lists agree on every field of a request."""

import inspect
import json
from dataclasses import fields, replace

import pandas as pd
import pytest

from fedrec_flwr import Recommender
from fedrec_flwr.runs.query import Query
from fedrec_flwr.runs.request import Filters, ListRequest
from fedrec_flwr.serving import schemas
from fedrec_flwr.serving.following import Follower

USER, ITEM = "7", "12"
# A value for each field that changes the list, and its options. A new field fails until it is here.
EXAMPLES = {
    "k": (3, "--k 3"),
    "candidates": (["1", "2", "3", "4", "5", "6"], "--candidates candidates.csv"),
    "exclude": ([str(n) for n in range(60, 99)], " ".join(f"--exclude {n}" for n in range(60, 99))),
    "where": (
        {"genres": {"=": "Drama", "!=": "Crime"}},
        "--where genres=Drama --where genres!=Crime",
    ),
    "liked": (["40", ITEM], f"--liked 40 --liked {ITEM}"),
    "attributes": ({"gender": "F", "age": 60}, "--attribute gender=F --attribute age=60"),
    "repeats": ("mix", "--repeats mix"),
    "reasons": (2, "--reasons 2"),
    "shared_only": (True, "--shared-only"),
}


@pytest.fixture(scope="module")
def run(small_data, train, tmp_path_factory):
    """Its clients' own pairs count, so `shared_only` matters."""
    return train(small_data, out=tmp_path_factory.mktemp("request") / "run")


@pytest.fixture(scope="module")
def followers(run):
    prepared = Follower(run.path, cache_bytes=2**20)
    prepared.served.prepared.work_ahead(60)
    assert len(prepared.served.prepared) == 151
    return prepared, Follower(run.path)


@pytest.fixture(autouse=True)
def _candidates():
    pd.DataFrame({"item": EXAMPLES["candidates"][0]}).to_csv("candidates.csv", index=False)


def same(ours, theirs):
    def facts(rows):
        return [
            (r.get("similar", r["item"]), r["title"], r.get("because", []), r.get("repeat", False))
            for r in rows
        ]

    scores = [row["score"] for row in ours], [row["score"] for row in theirs]
    return facts(ours) == facts(theirs) and scores[0] == pytest.approx(scores[1], abs=1e-4)


@pytest.mark.parametrize("name", ListRequest.model_fields)
def test_a_field_gives_one_list_everywhere(name, run, followers, fedrec, ask):
    value, options = EXAMPLES[name]
    called = run.recommend(USER, **{name: value}).to_dict("records")
    assert called and not same(called, run.recommend(USER).to_dict("records"))
    printed = fedrec("recommend", run.path, "--user", USER, "--format", "json", *options.split())
    assert same(called, json.loads(printed.stdout))
    for follower in followers:
        assert same(
            called, ask(follower, "/recommend", {"user": USER, "reasons": 0, name: value})["items"]
        )


@pytest.mark.parametrize("name", Filters.model_fields)
def test_a_filter_gives_the_same_similar_items_everywhere(name, run, followers, fedrec, ask):
    value, options = EXAMPLES[name]
    called = run.similar(ITEM, **{name: value}).to_dict("records")
    assert called and not same(called, run.similar(ITEM).to_dict("records"))
    printed = fedrec("similar", run.path, "--item", ITEM, "--format", "json", *options.split())
    assert same(called, json.loads(printed.stdout))
    assert same(called, ask(followers[0], "/similar", {"item": ITEM, name: value})["items"])


def test_no_way_in_has_a_field_of_its_own():
    for schema, method, request, whom in (
        (schemas.Recommend, Recommender.recommend_in_parts, ListRequest, "user"),
        (schemas.Similar, Recommender.similar, Filters, "item"),
    ):
        names = request.model_fields.keys()
        assert schema.model_fields.keys() == names | {whom, "site"}
        assert inspect.signature(method).parameters.keys() == names | {"self", whom + "s"}


def test_prepared_lists_answer_only_what_they_were_scored_for(followers, ask, monkeypatch):
    prepared = followers[0].served.prepared
    assert prepared.covers(0, replace(prepared.query, k=5, reasons=0, ignored=["x"]))
    for field in fields(Query):
        other = {"k": 21, "reasons": 4}.get(field.name, object())
        covered = prepared.covers(0, replace(prepared.query, **{field.name: other}))
        assert covered == (field.name == "ignored")
    monkeypatch.setattr(type(followers[0].served.list_maker), "lists", None)
    body = {"user": USER, "liked": [], "where": {}, "repeats": "never"}
    assert len(ask(followers[0], "/recommend", body)["items"]) == 20


@pytest.mark.parametrize("form", ["csv", "json"])
def test_an_export_names_its_run(store, fedrec, form):
    printed = fedrec("recommend", store.path.parent, "--all", "--k", 1, "--format", form).stdout
    assert printed.count("week-1") == 200 and store.recommend("u1").attrs["run"] == "week-1"
