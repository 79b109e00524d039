import numcodecs
import numpy as np
import pytest

from dlong.files.run_chunks import BLOCK_BYTES, chunk_of_runs


@pytest.mark.parametrize("longest", [2, 20, 40, 3000, 3 * BLOCK_BYTES])
@pytest.mark.parametrize(
    "alphabet",
    [np.uint8([0, 1, 255]), np.arange(256, dtype=np.uint8), np.uint32([0, 2**30, 123456789])],
)
def test_blosc_reads_any_runs(longest, alphabet):
    rng = np.random.default_rng(longest)
    for count in [*range(1, 9), 10**6 // (longest + 50) + 20]:
        values = rng.choice(alphabet, count + 1)
        lengths = np.r_[np.exp(rng.uniform(-1, np.log(longest), count)), 0].astype(np.int32)
        lengths[rng.integers(count)] = rng.choice([BLOCK_BYTES - 1, BLOCK_BYTES, 50_000])
        chunk = chunk_of_runs(values, lengths)
        assert numcodecs.Blosc().decode(chunk) == np.repeat(values, lengths).tobytes()


def test_bytes_that_would_grow_are_left_to_the_library():
    values = np.random.default_rng(1).integers(256, size=5000, dtype=np.uint8)
    assert chunk_of_runs(values, np.ones(len(values), np.int32)) is None
