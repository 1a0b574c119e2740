import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fedrec_flwr
from fedrec_flwr.serving.schemas import MOST_BYTES

TOKEN = "a-secret-of-enough-length"


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ({"user": "7"}, "--user 7"),
        ({"user": 7, "liked": [12, "40"]}, "--user 7 --liked 12 --liked 40"),
        ({"liked": ["12"], "attributes": {"age": 30}}, "--liked 12 --attribute age=30"),
        (
            {"user": "8", "exclude": ["40"], "where": {"genres": ["Drama", "Action"]}},
            "--user 8 --exclude 40 --where genres=Drama --where genres=Action",
        ),
    ],
)
def test_http_the_command_line_and_python_give_the_same_list(http, shop, fedrec, body, options):
    served = http.post("/recommend", json=body | {"k": 8}).json()
    printed = fedrec("recommend", shop.path, *f"{options} --k 8 --reasons 3 --format json".split())
    named = {key: value for key, value in body.items() if key != "user"}
    called = shop.recommend(body.get("user"), 8, reasons=3, **named).to_dict("records")
    assert len(called) == 8 and served["new_user"] == ("user" not in body)
    for other in (served["items"], json.loads(printed.stdout)):
        for key in ("item", "title", "because"):
            assert [row[key] for row in other] == [row[key] for row in called]
        assert [r["score"] for r in other] == pytest.approx([r["score"] for r in called], abs=1e-4)


def test_similar_items_are_the_same_too(http, shop):
    served = http.get("/similar?item=12&k=5").json()["items"]
    assert [row["item"] for row in served] == shop.similar("12", 5)["similar"].tolist()
    rest = http.post("/similar", json={"item": 12, "k": 4, "exclude": [served[0]["item"]]})
    assert rest.json()["items"] == served[1:]
    assert http.get("/similar?item=x").json() == {"items": [], "ignored": ["x"], "run": "run"}


def test_requests_that_are_scored_together_each_get_their_own_list(http, shop):
    bodies = [
        {"user": str(n), "k": 3 + n % 2, **[{}, {"liked": [str(n)]}, {"exclude": ["12"]}][n % 3]}
        for n in range(1, 49)
    ]
    with ThreadPoolExecutor(32) as threads:
        replies = list(threads.map(lambda body: http.post("/recommend", json=body), bodies * 2))
    for body, first, again in zip(bodies, replies, replies[48:], strict=False):
        alone = shop.recommend(body.pop("user"), **body)["item"].tolist()
        for reply in (first, again):
            assert [row["item"] for row in reply.json()["items"]] == alone


def test_a_prepared_list_is_the_one_that_is_scored_on_request(http, shop):
    while "fedrec_prepared_lists 151.0" not in http.get("/metrics").text:
        assert "Traceback" not in http.log.read_text()
    scored = shop.recommend(k=4, reasons=2)
    replies = [http.get(f"/recommend?user={user}&k=4&reasons=2") for user in scored["user"][::4]]
    prepared = [[row["item"], row["because"]] for reply in replies for row in reply.json()["items"]]
    assert prepared == scored[["item", "because"]].to_numpy().tolist()


def test_unknown_users_and_items_fail_no_request(http):
    stranger = http.get("/recommend?user=someone-private&k=3").json()
    assert stranger == http.post("/recommend", json={"k": 3}).json() and stranger["new_user"]
    reply = http.post("/recommend", json={"candidates": ["12", "gone"], "liked": ["x"]}).json()
    assert [row["item"] for row in reply["items"]] == ["12"] and reply["ignored"] == ["x", "gone"]
    assert "someone-private" not in http.log.read_text() + http.get("/metrics").text


@pytest.mark.parametrize(
    ("path", "content", "status", "field"),
    [
        ("/recommend?k=0", None, 422, "k"),
        ("/recommend?k=1001", None, 422, "k"),
        ("/recommend?usr=7", None, 422, "usr"),
        ("/recommend?liked=12", None, 422, "liked"),
        ("/recommend?repeats=always", None, 422, "repeats"),
        ("/similar", None, 422, "item"),
        ("/items?k=0", None, 422, "k"),
        ("/recommend", '{"where": {"year": {"~": 3}}}', 422, "where"),
        ("/recommend", '{"where": {"year<": 2000}}', 422, "where"),
        ("/recommend", json.dumps({"where": {"genres": {"=": ["Drama"] * 101}}}), 422, "where"),
        ("/recommend", json.dumps({"liked": ["12"] * 1001}), 422, "liked"),
        ("/recommend", "[]", 422, "body"),
        ("/nowhere", None, 404, None),
        ("/recommend", '{"liked": "12"}', 422, "liked"),
        ("/recommend", '{"k": true}', 422, "k"),
        ("/recommend", '{"where": {"colour": "red"}}', 422, "where"),
        ("/recommend", '{"where": {"genres": "\\ud800"}}', 422, "where"),
        ("/recommend", '{"liked": ["\\ud800"]}', 422, "liked"),
        ("/recommend", '{"attributes": {"gender": "?"}}', 422, "attributes"),
        ("/recommend", "{", 422, "body"),
        pytest.param("/recommend", "[" * 10**5, 400, "body", id="deep"),
        pytest.param("/recommend", [b" " * MOST_BYTES, b"{}"], 413, "body", id="chunked"),
    ],
)
def test_an_error_is_json_that_names_the_field(http, path, content, status, field):
    method, headers = "POST" if content else "GET", {"Content-Type": "application/json"}
    reply = http.request(method, path, content=content, headers=headers)
    assert (reply.status_code, reply.json()["field"]) == (status, field)


@pytest.mark.parametrize("kind", [None, "application/x-www-form-urlencoded", "text/plain"])
def test_a_missing_content_type_is_named(http, kind):
    reply = http.post("/recommend", content="{}", headers={"Content-Type": kind} if kind else {})
    assert (reply.status_code, reply.json()["field"]) == (415, "Content-Type")


def test_an_object_past_the_limit_is_refused_before_its_values_are_looked_at(http):
    many = dict.fromkeys(map(str, range(101)))
    for body in ({"where": many}, {"where": {"year": many}}, {"attributes": many}):
        assert "100 names" in http.post("/recommend", json=body).json()["error"]


def test_health_answers_head_and_replies_name_their_run(http):
    assert http.head("/health").status_code == 200
    for path in ("/recommend?user=7", "/recommend?k=99", "/similar?item=12"):
        assert http.get(path).json()["run"] == "run"


def test_the_examples_of_the_description_give_lists(http):
    described = http.get("/openapi.json").json()
    assert described["info"]["version"] == fedrec_flwr.__version__
    for path in ("/recommend", "/similar"):
        get, post = (described["paths"][path][method] for method in ("get", "post"))
        query = {one["name"]: one["example"] for one in get["parameters"] if "example" in one}
        body = post["requestBody"]["content"]["application/json"]["example"]
        for reply in (http.get(path, params=query).json(), http.post(path, json=body).json()):
            assert len(reply["items"]) == 5 and not reply["ignored"]


def test_on_loopback_it_answers_only_to_its_own_names(http):
    hosts = {"localhost:1": 200, "[::1]": 200, "shop.example": 400, "localhost.example": 400}
    assert {h: http.get("/health", headers={"Host": h}).status_code for h in hosts} == hosts


def test_the_metrics_count_replies(http):
    def count():
        line = 'fedrec_requests_total{route="/similar",status="200"} '
        return float(http.get("/metrics").text.partition(line)[2].split()[0])

    http.get("/similar?item=12")
    before = count()
    http.get("/similar?item=12")
    assert count() == before + 1 and "fedrec_users 150.0" in http.get("/metrics").text


def test_a_token_guards_all_data_and_torch_stays_out(serving, shop):
    with serving(shop.path, FEDREC_TOKEN=TOKEN) as client:
        for path in ("/recommend?user=7", "/similar?item=12", "/items", "/attributes", "/metrics"):
            for given, status in (("", 401), (f"Bearer {TOKEN}x", 401), (f"Bearer {TOKEN}", 200)):
                assert client.get(path, headers={"Authorization": given}).status_code == status
        assert client.get("/health").json() == {"status": "ok"}
        assert '"item":"ITEM"' in client.get("/openapi.json").text
        assert "torch" not in Path(f"/proc/{client.process.pid}/maps").read_text()


def test_a_start_is_refused_with_its_cause(fedrec, fedrec_process, shop, http):
    assert "--token-file" in fedrec("serve", "no-run", "--host", "0.0.0.0").stderr
    Path("token").write_text("\n")
    assert "16 or more" in fedrec("serve", "no-run", "--token-file", "token").stderr
    for arguments, cause in (
        (["no-run"], "is not a run folder"),
        ([shop.path, "--port", http.base_url.port], "already in use"),
    ):
        ended = fedrec_process("serve", *arguments)
        assert ended.returncode == 1 and cause in ended.stderr and "Traceback" not in ended.stderr


@pytest.mark.parametrize("examples", [15, pytest.param(100, marks=pytest.mark.slow)])
def test_schemathesis_finds_no_server_error(http, examples):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    options = f"--checks={checks} --max-examples={examples} --seed=0 --phases=examples,fuzzing"
    command = [Path(sys.executable).with_name("st"), "run", f"{http.base_url}/openapi.json"]
    ended = subprocess.run(
        [*command, *options.split(), "--suppress-health-check=all"],
        capture_output=True,
        text=True,
        env=os.environ | {"NO_PROXY": "127.0.0.1"},
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
