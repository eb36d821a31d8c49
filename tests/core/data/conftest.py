from itertools import count

import pytest
from core.data.tables import as_frame, tidy


@pytest.fixture
def file(tmp_path):
    numbers = count(1)

    def write(text, encoding="utf-8"):
        path = tmp_path / f"table{next(numbers)}.csv"
        path.write_bytes(tidy(text).encode(encoding))
        return path

    return write


@pytest.fixture(params=["file", "pandas"])
def table(request, file):
    """A table from text, once as a file and once as a DataFrame."""
    return file if request.param == "file" else as_frame
