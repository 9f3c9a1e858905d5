import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # two workers share two cores


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path_factory, monkeypatch):
    """Planning a study writes its cache under the working directory."""
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture(scope="session")
def data():
    if "SLIDELOGIC_DATA" not in os.environ:
        pytest.skip("SLIDELOGIC_DATA is not set")
    return Path(os.environ["SLIDELOGIC_DATA"]).absolute()
