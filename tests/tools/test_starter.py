import re
import tomllib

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
def test_the_route_is_guessed_and_each_guess_is_marked(start, tmp_path, oral, volume):
    study = start(simulated(oral=oral, volume=volume).rename(columns={"DV": "conc"}))
    assert (study.model.route, list(study.populations)) == ("oral" if oral else "intravenous", ["main"])
    text = (tmp_path / "new" / "study.toml").read_text(encoding="utf-8")
    assert re.findall(r"# A guess.*\n(\w+) =", text) == ["unit", "columns", "kind", "route"]
    assert set(tomllib.loads(text)["model"]) == {"kind", "route"}


def sparse(oral, windows):
    """Simulated people at steady state, with one sample in each window."""
    rng, rows = np.random.default_rng(2), []
    for person in range(100):
        rate, volume, ka = rng.lognormal(np.log([0.06, 50, 1.2]), 0.3)
        rows.append((person, 0, 100, 1, 24, np.nan))
        for time in (rng.uniform(*window) for window in windows):
            level = np.exp(-rate * time) / -np.expm1(-24 * rate) - oral * np.exp(-ka * time)
            rows.append((person, time, np.nan, 0, 0, 100 / volume * level * rng.lognormal(0, 0.2)))
    return pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "SS", "II", "DV"])


@pytest.mark.parametrize("oral", [True, False])
def test_sparse_data_show_their_route_together(start, oral):
    assert start(sparse(oral, [(0.2, 3), (3, 24)])).model.route == ("oral" if oral else "intravenous")


def test_troughs_show_no_route_so_the_study_asks(start, tmp_path):
    with pytest.raises(hierx.InputError, match=r'Replace route = "\?" .* the samples do not show it'):
        start(sparse(True, [(22, 24)]))
    path = tmp_path / "new" / "study.toml"
    with pytest.raises(hierx.InputError, match=r"model\.route"):
        hierx.check(path)
    assert "ka" in hierx.check(hierx.load_study(path, model={"route": "oral"}))


def test_a_route_that_the_table_names_is_taken(start):
    assert start(sparse(True, [(22, 24)]).assign(ROUTE="PO")).model.route == "oral"


@pytest.mark.parametrize(("rate", "setting"), [(-1, "modelled_rate"), (-2, "modelled_duration")])
def test_a_modelled_infusion_gets_its_parameter(start, rate, setting):
    table = simulated()
    assert start(table.assign(RATE=table["AMT"] * 0 + rate)).model.model_fields_set == {"kind", "route", setting}


def test_a_dose_on_every_row_is_marked_as_a_guess(start):
    study = start(simulated().dropna(subset="DV").assign(AMT=100))
    assert (study.data.single_dose, study.model.route) == (True, "oral")


def test_neither_days_nor_endpoints_are_taken_for_occasions(start, tmp_path):
    table = simulated()
    days, hours = np.divmod(table["TIME"] + 20, 24)
    blocks = pd.concat([table.assign(OBS=1), table.dropna(subset="DV").assign(OBS=2)]).sort_values("ID", kind="stable")
    path = tmp_path / "new" / "study.toml"
    for unclear, role, name in [(table.assign(TIME=hours, J=days), "date", "J"), (blocks, "dvid", "OBS")]:
        with pytest.raises(hierx.InputError, match=f'{role} = "{name}".*Replace route'):
            start(unclear)
        assert tomllib.loads(path.read_text(encoding="utf-8"))["data"]["unit"] == ["ID"]
        path.unlink()


def test_metafors_columns_give_a_meta_analysis(start):
    study = start(pd.DataFrame({"trial": list("abc"), "dose": 5, "yi": [0.1, -0.3, 0.2], "vi": 0.04}))
    assert (study.model.kind, study.data.unit, study.data.columns) == ("normal_estimate", ["trial"], {})


@pytest.mark.parametrize("options", [{}, {"model": "minimal_model"}])
@pytest.mark.parametrize("layout", ["wide", "long", "hours"])
def test_an_oral_glucose_test_is_refused(start, tmp_path, layout, options):
    tests = pd.DataFrame(
        {"time": range(0, 150, 30), "glucose": [90, 150, 140, 120, 100], "insulin": [8, 60, 70, 50, 30]}
    )
    tables = {
        "wide": pd.DataFrame(
            {f"{name[0]}{row.time}": [row[name]] for _, row in tests.iterrows() for name in ("glucose", "insulin")}
        ),
        "long": tests,
        "hours": tests.assign(time=tests["time"] / 60),
    }
    with pytest.raises(hierx.InputError, match="oral glucose test"):
        start(tables[layout].assign(subject="a"), **options)
    assert not (tmp_path / "new").exists()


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
def test_changing_the_kind_is_enough(start, tmp_path, kind):
    table = simulated().assign(DVID=1)
    start(pd.concat([table, table.dropna(subset="DV").assign(DVID=2)]).sort_values(["ID", "TIME"], kind="stable"))
    path = tmp_path / "new" / "study.toml"
    path.write_text(path.read_text(encoding="utf-8").replace("one_compartment", kind), encoding="utf-8")
    assert f"Model: {kind}" in hierx.check(path)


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
    mended = hierx.load_study(tmp_path / "new" / "study.toml", data={"lloq": 0.1})
    assert "is valid" in hierx.check(mended)
    assert mended.model.route == "oral"


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (simulated().drop(columns="AMT"), {}, "no model can be guessed"),
        (simulated(), {"model": "one_compartmnt"}, "Did you mean 'one_compartment'"),
        (simulated(), {"endpoint": "3"}, "no sample has the endpoint '3'"),
    ],
)
def test_refusals_write_nothing(start, tmp_path, table, options, message):
    with pytest.raises(hierx.InputError, match=message):
        start(table, **options)
    assert not (tmp_path / "new").exists()
