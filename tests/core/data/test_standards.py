"""Tables under other tools' standard names, and in their formats."""

import math
import struct

import numpy as np
import pandas as pd
import pytest
from core.data.tables import contents, read

from hierx import Dose, InputError, Needs

ADPPK = pd.DataFrame(
    {
        "STUDYID": "S1",
        "USUBJID": "S1-001",
        "SUBJIDN": 1,
        "EVID": [1, 0, 0, 0],
        "AFRLT": [0, 0.5, 4, 12],
        "APRLT": [0, 0.5, 4, 12],
        "UDTC": ["2024-03-01T20:00", "2024-03-01T20:30", "2024-03-02T00:00", "2024-03-02T08:00"],
        "DOSEA": 50,
        "PARAMCD": ["DOSE", "DRUG", "DRUG", "DRUG"],
        "CMT": [1, 2, 2, 2],
        "AMT": [50, None, None, None],
        "AVAL": [None, 4.25, 1.5, None],
        "MDV": [1, 0, 0, 1],
        "BLQFL": ["N", "N", "N", "Y"],
        "BLQFN": [0, 0, 0, 1],
        "ALLOQ": [None, 0.1, 0.1, 0.1],
        "ROUTE": "ORAL",
        "WTBL": 70.5,
    }
)


def ibm(number):
    """A number that is not negative, as a hexadecimal float."""
    if math.isnan(number) or number == 0:
        return (b"\0" if number == 0 else b".").ljust(8, b"\0")
    exponent = math.floor(math.log2(number) / 4) + 1
    return bytes([64 + exponent]) + int(number * 16.0 ** (14 - exponent)).to_bytes(7)


def transport(frame):
    """Version 5 of SAS's transport format, with text of 16 characters."""

    def header(kind, numbers="0" * 30):
        return f"HEADER RECORD*******{kind:8}HEADER RECORD!!!!!!!{numbers}  ".encode()

    def padded(data):
        return data + b" " * (-len(data) % 80)

    stamp, is_text = "01JAN24:00:00:00", [not pd.api.types.is_numeric_dtype(frame[name]) for name in frame]
    sizes = [16 if text else 8 for text in is_text]
    names = b"".join(
        struct.pack(">hhhh8s68xl52x", 1 + is_text[k], 0, sizes[k], k + 1, name.ljust(8).encode(), sum(sizes[:k]))
        for k, name in enumerate(frame)
    )
    cells = (
        cell.ljust(16).encode() if isinstance(cell, str) else ibm(cell) for row in frame.to_numpy() for cell in row
    )
    return b"".join(
        [
            header("LIBRARY"),
            f"{'SAS     SAS     SASLIB  9.4':64}{stamp}{stamp:80}".encode(),
            header("MEMBER", "0" * 17 + "1600000000140"),
            header("DSCRPTR"),
            f"{'SAS     ADPPK   SASDATA 9.4':64}{stamp}{stamp:80}".encode(),
            header("NAMESTR", f"{len(sizes):010}" + "0" * 20),
            padded(names),
            header("OBS"),
            padded(b"".join(cells)),
        ]
    )


@pytest.mark.parametrize("without", [[], ["BLQFN"], ["BLQFL"]])
def test_adppk_with_its_flag_and_limit(without):
    [unit] = read(events=ADPPK.drop(columns=without), unit=["USUBJID"]).units
    assert (unit.doses, unit.times.tolist(), unit.values.tolist()) == ((Dose(0, 50),), [0.5, 4, 12], [4.25, 1.5, 0.1])
    assert unit.censored.tolist() == [False, False, True]


def test_a_transport_file_reads_as_its_table_does(tmp_path):
    path, unit = tmp_path / "adppk.xpt", ["USUBJID", "SUBJIDN"]
    path.write_bytes(transport(ADPPK))
    assert contents(read(events=path, unit=unit)) == contents(read(events=ADPPK, unit=unit))
    path.write_text("ID,TIME")
    with pytest.raises(InputError, match="not a readable SAS transport file"):
        read(events=path)


def test_metafors_vi_is_a_variance(table):
    needs, trials = Needs(None, time=False, columns=("estimate", "se")), table("ID,yi,vi\na,-0.5,0.04")
    assert read(observations=trials, needs=needs).units[0].columns == {"estimate": [-0.5], "se": [0.2]}
    with pytest.raises(InputError, match="vi is a variance"):
        read(observations=trials, needs=needs, columns={"se": "vi"})
    with pytest.raises(InputError, match="vi is '0', but a variance"):
        read(observations=table("ID,yi,vi\na,-0.5,0"), needs=needs)


def test_a_formula_with_no_stored_value_is_no_empty_cell(tmp_path):
    pd.DataFrame({"ID": 1, "TIME": [1, 2], "DV": [4, "=C2/2"]}).to_excel(tmp_path / "book.xlsx", index=False)
    with pytest.raises(InputError, match="row 3: the cell C3 is a formula with no stored value"):
        read(observations=tmp_path / "book.xlsx")


def stan_chain(saved, adapted, thin):
    """The warm-up's draws are 99, and the others 1, 2 and 3."""
    lines = ["# method = sample (Default)", "#   num_warmup = 5", f"#   save_warmup = {saved}", f"#   thin = {thin}"]
    lines += ["lp__,accept_stat__,k", *["-9,0.1,99"] * math.ceil(5 / thin) * (saved in ("1", "true"))]
    lines += [
        "# Adaptation terminated",
        "# Step size = 0.8",
        "# Diagonal elements of inverse mass matrix:",
        "# 1",
    ] * adapted
    return "\n".join([*lines, "-1,0.9,1", "-1,0.9,2", "-1,0.9,3", "# ", "#  Elapsed Time: 0.1 seconds (Warm-up)", ""])


@pytest.mark.parametrize("chains", [1, 2])
@pytest.mark.parametrize("thin", [1, 2])
@pytest.mark.parametrize("adapted", [True, False])
@pytest.mark.parametrize("saved", ["1", "true", "0 (Default)", "false"])
def test_stans_warm_up_is_left_out(tmp_path, saved, adapted, thin, chains):
    (tmp_path / "a.csv").write_text(stan_chain(saved, adapted, thin) * chains)
    dataset = read(observations=tmp_path / "*.csv", needs=Needs(None, time=False, columns=("k",)))
    np.testing.assert_array_equal(dataset.units[0].columns["k"], np.repeat([1, 2, 3], chains))
    assert any("warm-up" in note for note in dataset.notes) == (saved in ("1", "true"))
