import pytest

import dlong
from tests.helpers import inputs_of


@pytest.fixture(scope="session")
def irregular(reference):
    """Options for a cohort with missing calls, shuffled rows and ALT-major variants."""
    return inputs_of(reference / "irregular") | {"trait": "y", "covar": "x,sex,site"}


@pytest.fixture(scope="session")
def null(irregular):
    return dlong.fit(**{name: irregular[name] for name in ("pheno", "trait", "covar", "geno")})


@pytest.fixture(scope="session")
def plain(irregular, null):
    """The default scan's rows."""
    return dlong.scan(irregular["geno"], null, irregular["regions"]).to_dataframe()
