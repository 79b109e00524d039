from itertools import count

import pytest


@pytest.fixture
def save(tmp_path):
    """Write text, bytes or a DataFrame to a new file."""
    numbers = count()

    def write(content):
        path = tmp_path / f"table{next(numbers)}.txt"
        if hasattr(content, "to_csv"):
            content = content.to_csv(sep="\t", index=False)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
