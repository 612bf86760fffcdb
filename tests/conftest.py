import os

import numpy as np
import pytest
from hypothesis import settings

from knncore import Dataset, Split
from knncore.datasets.sources import create_built_in_task
from tests.harness import SHARED_DATA_DIRECTORY

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=80)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"NO_SKIPS is set. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _isolate_environment(tmp_path_factory):
    """Keep all tests from the network and from the user's cache directory."""
    with pytest.MonkeyPatch.context() as patch:
        data_directory = (
            SHARED_DATA_DIRECTORY
            if SHARED_DATA_DIRECTORY.is_dir()
            else tmp_path_factory.mktemp("data")
        )
        patch.setenv("KNN_DATA_DIR", str(data_directory))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("knncore.datasets.sources.DIGITS_URL", "file:///digits.zip")
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip("needs the third-party datasets in ../shared/data")
    return SHARED_DATA_DIRECTORY


@pytest.fixture(scope="session")
def mnist():
    return create_built_in_task("mnist").get_result()


@pytest.fixture(scope="session")
def book(shared):
    return create_built_in_task("digits").get_result()


@pytest.fixture(scope="session")
def small(mnist):
    """The first 600 training and 200 test images of MNIST."""
    splits = [
        Split(split.images[:n], split.labels[:n], split.names[:n])
        for split, n in ((mnist.train, 600), (mnist.test, 200))
    ]
    return Dataset("small", *splits)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
