"""Real summaries hold only what `Summary` declares, which mypy cannot tell of a file."""

import shutil
from pathlib import Path
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints, is_typeddict

import pytest

import fedrec_flwr
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.summary import Summary

HERE = Path(__file__).parent


def fits(value, kind):
    origin, parts = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        kinds = get_type_hints(kind)
        return isinstance(value, dict) and all(
            key in kinds and fits(entry, kinds[key]) for key, entry in value.items()
        )
    if origin is Literal:
        return value in parts
    if origin is dict:
        return isinstance(value, dict) and all(fits(entry, parts[1]) for entry in value.values())
    if origin is list:
        return isinstance(value, list) and all(fits(entry, parts[0]) for entry in value)
    if origin is UnionType or parts:
        return any(fits(value, part) for part in parts)
    return kind is Any or isinstance(value, int | float if kind is float else kind)


def undeclared(summary):
    return {key: value for key, value in summary.items() if not fits({key: value}, Summary)}


@pytest.mark.parametrize(
    "settings", [{"train_alone": True}, {"model": "popularity", "rounds": 0, "epsilon": 3}]
)
def test_a_new_summary_is_as_declared(small_data, settings):
    usual = {"clients": 3, "rounds": 1, "progress": False}
    assert undeclared(fedrec_flwr.train(small_data, **usual | settings).summary) == {}


def test_summaries_of_earlier_formats_are_read_as_declared(tmp_path):
    for name in ("format_1", "format_2"):
        shutil.copytree(HERE / name, tmp_path / name)
    files = list(tmp_path.rglob("summary.json"))
    assert len(files) > 5
    for file in files:
        assert undeclared(RunFolder(file.parent).read_summary()) == {}, file
