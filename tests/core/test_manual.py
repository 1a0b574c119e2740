"""The examples of the manual's pages on usage and on writing a model run as printed."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest


def shell(script):
    ended = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.mark.slow
def test_the_commands_of_the_usage_page(block):
    for holding in ("--user 7", "--all", "predict"):
        printed = shell(block("usage.md", "sh", holding))
    user, item, rating = printed.splitlines()[-1].split(",")
    assert (user, item) == ("7", "12") and 1 <= float(rating) <= 5


def test_the_python_of_the_usage_page(block):
    names = {}
    exec(block("usage.md", "python", "fedrec_flwr.train"), names)
    assert "new" in set(names["run"].recommend("7", candidates=["new", "12"])["item"])
    assert names["run"].predict(pd.DataFrame({"user": ["7"], "item": ["new"]})).notna().all().all()


def test_the_example_module_recommends(block):
    Path("factors.py").write_text(block("writing-a-model.md", "python", "class Factors"))
    assert "rank" in shell(block("writing-a-model.md", "sh", "factored"))


@pytest.mark.slow
def test_the_example_model_recommends_and_keeps_the_contract(block):
    Path("echo.py").write_text(block("writing-a-model.md", "python", "class Echo(Model)"))
    Path("test_echo.py").write_text(block("writing-a-model.md", "python", "ModelContract"))
    assert "rank" in shell(block("writing-a-model.md", "sh", "echoed"))
    assert "passed" in shell(f"'{sys.executable}' -m pytest test_echo.py")
