import pytest


@pytest.fixture
def write(tmp_path):
    def write_file(name, *lines):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return tmp_path / name

    return write_file
