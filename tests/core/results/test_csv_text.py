import csv
import io

import numpy as np
import pandas as pd

from hierx.core.results.csv_text import write_csv


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    ids = ["=1+1", "+A1", "-A1", "@x", "\tx", "a\r=1", " =1", "-1", "007", "NA", "Ünal", "<script>", 'a,"b"']
    table = pd.DataFrame({"=name": ids, "level": pd.Categorical(ids), "value": -1 / 3})
    write_csv(table, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as stream:
        header, *rows = csv.reader(stream)
    expected = ["'=1+1", "'+A1", "'-A1", "'@x", "'\tx", "a\r=1", "' =1", *ids[7:]]
    assert header == ["'=name", "level", "value"]
    assert rows == [[cell, cell, "-0.3333333333"] for cell in expected]
    assert table["=name"].tolist() == ids


def test_a_stream_and_missing_values():
    write_csv(pd.DataFrame({"a": ["x", None], "b": [np.nan, 1e-12]}), stream := io.StringIO())
    assert stream.getvalue() == "a,b\nx,\n,1e-12\n"


def test_plain_cells_are_written_as_pandas_writes_them():
    rng, size = np.random.default_rng(0), 25_000  # more than one block
    numbers = rng.choice([np.nan, np.inf, 1, 1e-300, 1e15], size) * rng.normal(size=size)
    table = pd.DataFrame(
        {"x": numbers, "n": rng.integers(-5, 5, size), "b": numbers > 0, "text": rng.choice(["a b", "c,d", ""], size)}
    )
    for part in (table, table[:0], table[["x"]]):
        write_csv(part, stream := io.StringIO())
        assert stream.getvalue() == part.to_csv(index=False, float_format="%.10g", lineterminator="\n")
