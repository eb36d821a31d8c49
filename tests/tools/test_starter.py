import re

import numpy as np
import pandas as pd
import pytest

import hierx


def simulated(times=(0.25, 0.5, 1, 2, 4, 8, 12, 24), oral=True, volume=30.0):
    """Eight people, with an elimination rate of 0.1 and an absorption rate of 1.5."""
    rng, times, rows = np.random.default_rng(1), np.array(times), []
    for person in range(8):
        curve = 100 / volume * (np.exp(-0.1 * times) - oral * np.exp(-1.5 * times)) * rng.lognormal(0, 0.1, times.size)
        rows += [(person, 0, 100, np.nan, 60 + person)]
        rows += [(person, time, np.nan, value, 60 + person) for time, value in zip(times, curve, strict=True)]
    return pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV", "WT"])


@pytest.fixture
def start(tmp_path):
    def start(table, name="data.csv", **options):
        table.to_csv(tmp_path / name, index=False)
        study = hierx.load_study(hierx.starter_study(tmp_path / name, tmp_path / "new" / "study.toml", **options))
        assert "is valid" in hierx.check(study)
        return study

    return start


@pytest.mark.parametrize(("oral", "volume"), [(True, 30), (False, 3e4), (True, 3e-3)])
def test_the_route_is_guessed_and_priors_follow_the_data(start, oral, volume):
    study = start(simulated(oral=oral, volume=volume))
    assert (study.model.route, study.model.error.shared) == ("oral" if oral else "intravenous", False)
    for name, truth in ({"cl": volume / 10, "v": volume} | ({"ka": 1.5} if oral else {})).items():
        assert truth / 2 < study.model.priors[name].median < truth * 2
    assert list(study.populations) == ["main"]


def test_sparse_data_get_a_shared_error(start):
    assert start(simulated(times=(2, 12), oral=False)).model.error.shared


def test_roles_are_guessed_and_odd_names_stay_text(start):
    names = {"ID": "Patient", "TIME": "Hours", "AMT": "Dose", "DV": "Conc (mg/l)", "WT": 'a"\\\nseed = 9 #\x7f'}
    study = start(simulated().rename(columns=names), name="it's # ü.csv")
    assert (study.data.unit, study.seed) == (["Patient"], 1)
    assert study.data.columns == {"dv": "Conc (mg/l)", "time": "Hours", "amt": "Dose"}


def test_a_restarting_clock_adds_an_occasion_and_a_level(start):
    study = start(pd.concat([simulated().assign(ARM=arm) for arm in "AB"]))
    assert (study.data.unit, list(study.populations["main"].structure.levels)) == (["ID", "ARM"], ["ID"])


def test_the_model_the_endpoint_and_the_suggested_lines_can_be_edited(start, tmp_path):
    table = simulated().assign(DVID=1)
    table = pd.concat([table, table.dropna(subset="DV").assign(DVID=2)]).sort_values(["ID", "TIME"], kind="stable")
    assert start(table, endpoint=2).data.endpoints == "2"
    path = tmp_path / "new" / "study.toml"
    text = path.read_text(encoding="utf-8").replace("one_compartment", "two_compartment").replace('= "2"', '= "1"')
    path.write_text(re.sub(r"# (selected =|\[covariates|all =)", r"\1", text), encoding="utf-8")
    assert "Population models: main, selected" in hierx.check(path)


@pytest.mark.parametrize("kind", ["two_compartment", "michaelis_menten", "transit", "turnover"])
def test_changing_the_kind_is_enough_and_a_misspelt_prior_is_still_refused(start, tmp_path, kind):
    table = simulated().assign(DVID=1)
    start(pd.concat([table, table.dropna(subset="DV").assign(DVID=2)]).sort_values(["ID", "TIME"], kind="stable"))
    path = tmp_path / "new" / "study.toml"
    path.write_text(text := path.read_text(encoding="utf-8").replace("one_compartment", kind), encoding="utf-8")
    assert f"Model: {kind}" in hierx.check(path)
    path.write_text(text.replace("\nvmax =", "\nvmx ="), encoding="utf-8")
    with pytest.raises(hierx.InputError, match="vmx"):
        hierx.load_study(path)


def test_a_wide_glucose_table_in_other_units(start):
    samples = {0: (5, 60), 4: (16, 500), 10: (13, 350), 30: (9, 200), 180: (5, 60)}
    columns = {f"{name}{time}": pair[k] for k, name in enumerate("GI") for time, pair in samples.items()}
    study = start(pd.DataFrame({"subject": list("abc"), **columns}))
    assert (study.model.kind, study.data.wide) == ("minimal_model", {"glucose": "G", "insulin": "I"})
    assert (study.model.glucose_unit, study.model.insulin_unit) == ("mmol/l", "pmol/l")


def test_it_never_overwrites(start, tmp_path):
    start(simulated())
    before = (tmp_path / "new" / "study.toml").read_bytes()
    with pytest.raises(hierx.InputError, match="never overwritten"):
        start(simulated(oral=False))
    assert (tmp_path / "new" / "study.toml").read_bytes() == before


def test_a_choice_that_cannot_be_guessed_leaves_a_file_to_add_it_to(start, tmp_path):
    table = simulated().astype({"DV": object})
    table.loc[8, "DV"] = "BLQ"
    with pytest.raises(hierx.InputError, match=r"wrote .*lloq = "):
        start(table)
    assert "is valid" in hierx.check(hierx.load_study(tmp_path / "new" / "study.toml", data={"lloq": 0.1}))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (simulated().drop(columns="AMT"), {}, "no model can be guessed"),
        (simulated().assign(AMT=100), {}, "above zero on every row"),
        (simulated(), {"model": "one_compartmnt"}, "Did you mean 'one_compartment'"),
        (simulated(), {"endpoint": "3"}, "no sample has the endpoint '3'"),
    ],
)
def test_refusals_write_nothing(start, tmp_path, table, options, message):
    with pytest.raises(hierx.InputError, match=message):
        start(table, **options)
    assert not (tmp_path / "new").exists()
