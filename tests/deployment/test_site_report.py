import pytest
from sites import SiteGrid, history_of

from fedrec_flwr.storage import read_json


@pytest.mark.parametrize("secure_sum", [True, False])
def test_a_site_s_report_shows_what_its_folder_holds(sites, secure_sum):
    summary = SiteGrid(sites).train(secure_sum=secure_sum)
    folder = sites / "site-1/fedrec/runs" / summary["run"]
    own, page = read_json(folder / "summary.json"), (folder / "report.html").read_text("utf-8")
    assert own["metrics"]["ndcg@20"] != summary["metrics"]["ndcg@20"]
    assert f"The list score (NDCG@20) is {own['metrics']['ndcg@20']:.4f}" in page
    for entry in history_of():
        assert f"mean over the clients, at {entry['round']}: {entry['loss']:.4f}" in page
        assert f"NDCG@20, at {entry['round']}: {entry['validation']['ndcg@20']:.4f}" in page
    assert f"In {own['exchanges']} exchanges" in page
    assert "loss of each client" not in page and "secure-sum=false" not in page
