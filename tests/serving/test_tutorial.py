"""The tutorial's commands run as printed, but on a free port."""

import json
import os
import subprocess


def test_the_tutorial_goes_from_a_csv_file_to_served_lists(block, serving):
    def shell(holding, address=""):
        script = block("tutorial.md", "sh", holding).replace("http://127.0.0.1:8080", address)
        direct = os.environ | {"no_proxy": "127.0.0.1"}
        ended = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, env=direct)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    for step in ("mkdir shop", "inspect", "--out trial", "--out models"):
        printed = shell(step)
    assert printed.count("Cooking book") == 5 and printed.count("Crime book") == 5
    _, _, folder, *_ = block("tutorial.md", "sh", "fedrec serve").split()
    with serving(folder) as http:
        replies = json.loads(f"[{shell('curl', str(http.base_url)).replace('}{', '},{')}]")
    genres = [{entry["title"].split()[0] for entry in reply["items"]} for reply in replies]
    assert genres == [{"Cooking"}, {"Crime"}] and replies[1]["items"][0]["because"] == ["b4"]
