import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("dlong", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("dlong")


@pytest.fixture(scope="session")
def reference():
    """Simulated cohorts with values from independent programs; see its README."""
    return Path(__file__).parent / "reference"


@pytest.fixture(scope="session")
def public_data():
    """Public data sets that are not ours to ship."""
    beside_checkout = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("DLONG_TEST_DATA", beside_checkout))
    if not folder.is_dir():
        pytest.skip("the public data sets are absent; set DLONG_TEST_DATA to their folder")
    return folder
