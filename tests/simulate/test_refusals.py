import numpy as np
import pytest

from dlong.core.errors import InputError
from dlong.simulate import Visits, estimate_power, write_demo, write_plink


def test_the_demo_does_not_replace_a_cohort(tmp_path):
    (tmp_path / "pheno.tsv").write_text("mine")
    with pytest.raises(InputError, match=r"pheno\.tsv is not the demo's own"):
        write_demo(str(tmp_path))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("offsets", "time"),
    [([0, 2], [2, 1]), ([0, 2], [1, np.nan]), ([0, 1], [1, 2]), ([0, 0, 1], [1]), ([], [])],
)
def test_a_schedule_must_be_in_order(offsets, time):
    with pytest.raises(InputError, match="must"):
        Visits(offsets, time)


@pytest.mark.parametrize("code", [-2, 3, 0.5])
def test_plink_takes_only_calls(tmp_path, code):
    with pytest.raises(InputError, match="must be the integers"):
        write_plink(tmp_path / "a.bed", np.array([[0, code]]), ["1"], [1], ["a", "b"])


@pytest.mark.parametrize("code", [-1, 9])
def test_a_code_for_a_missing_call_is_not_taken_for_a_dose(code):
    with pytest.raises(InputError, match="NaN for a missing call"):
        estimate_power(10, genes=[np.array([[code, 1, *[0] * 8]])])
