import shutil

import pytest
from sites import SiteGrid, model_of

from fedrec_flwr.cli.data import partition


@pytest.fixture(scope="session")
def _partitioned(small_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("partitioned") / "sites"
    partition.__wrapped__(str(small_data), folder, {"clients": 4})
    return folder


@pytest.fixture
def sites(_partitioned, tmp_path):
    """`public` and four sites that have not taken part in any run."""
    return shutil.copytree(_partitioned, tmp_path / "sites")


@pytest.fixture(scope="session")
def unbroken(_partitioned, tmp_path_factory):
    """The model of a run without faults."""
    folder = tmp_path_factory.mktemp("unbroken")
    SiteGrid(shutil.copytree(_partitioned, folder / "sites")).train(folder / "run")
    return model_of(folder / "run")
