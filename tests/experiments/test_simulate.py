"""What is written reads back as the units that were simulated."""

import io
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from core.data import tables
from typer.testing import CliRunner

import hierx
from hierx import Dose, Needs, Unit
from hierx.cli import app
from hierx.core.run.plan import plan_study
from hierx.experiments.data_files import event_table
from hierx.experiments.settings import Scenario
from hierx.experiments.simulator import Simulator

# Two occasions on a running clock; a steady state, an infusion and a reset; a sample after a dose at its own time.
EVENTS = """ID,OCC,TIME,EVID,AMT,RATE,ADDL,II,SS,CMT,CONC,CENS,LIMIT,WT,GENE
C1,1,0,1,100,.,2,4,.,1,.,.,.,70,+
C1,1,1,0,.,.,.,.,.,.,5,0,.,70,+
C1,1,4,0,.,.,.,.,.,.,4,0,.,70,+
C1,2,24,1,50,25,.,.,.,2,.,.,.,70,+
C1,2,25,0,.,.,.,.,.,.,6,0,.,70,+
C1,2,90,0,.,.,.,.,.,.,0.5,1,0,70,+
007,1,0,1,100,.,.,12,1,1,.,.,.,55,-
007,1,0,0,.,.,.,.,.,.,3,0,.,55,-
007,1,2,0,.,.,.,.,.,.,12,-1,.,55,-
007,1,0,4,30,-2,.,.,.,2,.,.,.,55,-
007,1,0.30000000000000004,0,.,.,.,.,.,.,3,0,.,55,-
007,1,3,3,.,.,.,.,.,.,.,.,.,55,-
007,1,4,0,.,.,.,.,.,.,1,0,.,55,-
NA,1,0,1,900,.,.,.,.,1,.,.,.,90,+
NA,1,3,0,.,.,.,.,.,.,2,0,.,90,+
"""
KINETICS = {
    "cl": {"typical": 1, "sd_residual": 0.2},
    "v": {"typical": 10, "sd_residual": 0.2},
    "ka": {"typical": 2, "sd_residual": 0.2},
    "duration": {"typical": 1, "sd_residual": 0.1},
    "kappa": 0.05,
}


@pytest.fixture
def kinetic():
    data = {
        "unit": ["ID", "OCC"],
        "events": pd.read_csv(io.StringIO(EVENTS), dtype=str, keep_default_na=False),
        "columns": {"dv": "CONC"},
        "compartments": {"input": "1", "central": "2"},
        "derived": {"size": {"kind": "log", "of": "WT"}},
        "reference": {"GENE": "-"},
        "comments": [],
    }
    model = {"kind": "one_compartment", "route": "oral", "modelled_duration": True}
    return {
        "data": data,
        "model": model | {"error": {"kind": "additive", "shared": True}},
        "covariates": {"body": {"columns": ["size", "GENE"]}},
        "populations": {"main": {"select": ["body"]}},
    }


def dataset(study):
    return plan_study(study).datasets["stage1"]


def round_trip(settings, folder, **scenario):
    """The simulation and its dataset, after checking that files and tables both give the simulated units."""
    study = hierx.build_study(settings)
    (made,) = hierx.simulate(study, scenario, folder)
    simulator = Simulator.of(study, Scenario(**scenario))
    expected = {unit.key: simulator.model.prepare(unit) for unit in simulator.draw(study.seed, 1).units}
    written = hierx.load_study(folder / "study.toml")
    assert written.model_dump(exclude={"data"}) == study.model_dump(exclude={"data"})
    for read in (dataset(written), dataset(made.study)):
        assert {unit.key for unit in read.units} == expected.keys()
        for unit in read.units:
            for field in fields(unit):
                if field.compare:
                    np.testing.assert_equal(getattr(unit, field.name), getattr(expected[unit.key], field.name))
    return made, read


def test_doses_limits_and_covariates_survive(kinetic, tmp_path):
    _, read = round_trip(kinetic, tmp_path, values=KINETICS)
    original = dataset(hierx.build_study(kinetic))
    for new, old in zip(read.units, original.units, strict=True):
        assert new.doses == tuple(dose._replace(implied=False) for dose in old.doses)  # each is now listed
        np.testing.assert_equal((new.times, new.doses_before), (old.times, old.doses_before))
    pd.testing.assert_frame_equal(read.covariates, original.covariates, check_like=True)
    units = {unit.label: unit for unit in read.units}
    assert (units["C1/2"].lower[-1], units["C1/2"].values[-1]) == (0, 0.5)
    assert (units["NA/1"].values[0], units["NA/1"].upper[0]) == (12, np.inf)  # another unit's limit
    assert not units["C1/1"].censored.any()


def test_a_new_regimen_gives_the_closed_form(kinetic, tmp_path):
    del kinetic["data"]["compartments"]["central"]
    events = kinetic["data"]["events"]
    kinetic["data"]["events"] = events[events["CMT"] != "2"].assign(CENS="0").query("ID != '007'")
    del kinetic["data"]["reference"]
    kinetic["model"] = {"kind": "one_compartment", "error": "additive"}
    kinetic["populations"]["main"] = {}
    values = {"cl": KINETICS["cl"], "v": KINETICS["v"], "kappa": 1e-9}
    regimen = {"doses": [{"time": 0, "amt": 2, "addl": 1, "ii": 12}], "dose_per": "WT", "times": [13, 1, 12, 200]}
    made, read = round_trip(kinetic, tmp_path, values=values, copies=2, lloq=0.1, **regimen)
    truth = made.unit_truth.pivot(index=["ID", "OCC"], columns="parameter", values="value")
    assert len(read.units) == len(truth) == truth["cl"].nunique() == 6
    for unit, weight in zip(read.units, read.covariates["WT"], strict=True):
        cl, v = truth.loc[unit.key, ["cl", "v"]]
        first, at_12, second = (2 * weight / v * np.exp(-cl / v * time) for time in (1, 12, 13))
        assert unit.values == pytest.approx([first, at_12, second + first, 0.1])
        assert list(unit.censored) == [False, False, False, True]


def test_every_kind_of_dose_is_written_so_that_it_reads_back():
    doses = (
        Dose(0, 0, steady_rate=3),
        Dose(1, 10, 2.5, by_rate=True),
        Dose(2, 10, modelled=True, by_rate=True),
        Dose(3, 10, modelled=True),
        Dose(4, 10, 2, steady_state_interval=12, superposed=True),
    )
    needs = Needs(doses=True, modelled_duration=True, modelled_rate=True)
    events = event_table([Unit.of([5], 1, doses)], ["ID"], needs)
    assert tables.read(events=events, needs=needs).units[0].doses == doses


def test_new_times_on_a_restarting_clock_are_refused(kinetic):
    kinetic["data"]["events"].loc[9, "TIME"] = "-1"
    with pytest.raises(hierx.InputError, match="the clock of the unit '007/1' restarts"):
        hierx.simulate(kinetic, values=KINETICS, times=[1])


def test_inputs_and_unfitted_basal_samples_survive(tmp_path):
    times = [-5, 0, 4, 10, 20, 40, 90, 180]
    one = pd.DataFrame({"time": times, "glucose": [90, 92, 300, 250, np.nan, 150, 100, 90]})
    one["insulin"] = [10, 11, 90, np.nan, 40, 25, 12, 10]
    table = pd.concat([one.assign(id="a"), one.assign(id="b")])
    settings = {"data": {"unit": "id", "observations": table}, "model": "minimal_model", "populations": {"main": {}}}
    typical = {"si": 4e-4, "sg": 0.02, "p2": 0.03}
    values = {name: {"typical": value, "sd_residual": 0.2} for name, value in typical.items()} | {
        "g0": 280,
        "lambda": 0.02,
    }
    _, read = round_trip(settings, tmp_path, values=values)
    for new, old in zip(read.units, dataset(hierx.build_study(settings)).units, strict=True):
        np.testing.assert_equal((new.inputs, new.constants, new.times), (old.inputs, old.constants, old.times))
        assert (new.values != old.values).all()


def test_constants_under_other_names_survive(tmp_path):
    samples = pd.DataFrame({"id": [1, 1, 2, 2], "time": [60, 120] * 2, "dv": 50, "kg": [60, 60, 80, 80], "t_end": 300})
    doses = pd.DataFrame({"time": [0, 30], "amt": [1.5, 6], "dur": [200, np.nan]})
    data = {"unit": "id", "observations": samples, "doses": doses, "columns": {"weight": "kg"}}
    settings = {"data": data, "model": "insulin_aspart", "populations": {"main": {}}}
    typical = {"tmax": 55, "mcr": 0.02, "a": 0, "b": 20}
    values = {name: {"typical": value, "sd_residual": 0.1} for name, value in typical.items()}
    _, read = round_trip(settings, tmp_path, values=values | {"kappa": 5, "lambda": 0.1})
    assert [unit.constants["weight"] for unit in read.units] == [60, 80]


def test_several_endpoints_from_a_plugin_file_survive(tmp_path):
    (tmp_path / "lines.py").write_text(
        "from typing import Literal\nimport hierx\n\n"
        "class Lines(hierx.CurveModel):\n"
        "    kind: Literal['lines'] = 'lines'\n"
        "    def parameters(self): return [hierx.Parameter('slope', hierx.LogNormal(median=1, sd=1))]\n"
        "    def needs(self): return hierx.Needs(endpoints=('up', 'down'))\n"
        "    def predict(self, theta, unit): return theta * unit.times * (1 - 2 * unit.endpoints)\n"
    )
    table = pd.DataFrame({"id": [1, 1, 2, 2], "time": 3, "dv": 1, "ytype": [7, 8] * 2})
    data = {"unit": "id", "observations": table, "endpoints": {"up": 7, "down": 8}}
    model = {"kind": "lines", "error": "additive"}
    settings = {"plugins": [tmp_path / "lines.py"], "data": data, "model": model, "populations": {"main": {}}}
    values = {"slope": {"typical": 2, "sd_residual": 0}, "kappa_up": 1e-9, "kappa_down": 1e-9}
    _, read = round_trip(settings, tmp_path / "out", values=values, times=[1, 2], lloq={"down": -3})
    assert read.units[0].values == pytest.approx([2, -2, 4, -3])


def test_the_command_writes_studies_that_run(settings, saved, tmp_path):
    (tmp_path / "truth.toml").write_text("values.effect = { intercept = 2, sd_subject = 0.1, sd_residual = 0.1 }")
    command = ["simulate", saved(settings), "--scenario", tmp_path / "truth.toml", "--replicates", 2]
    command = [*map(str, command), "--out", str(tmp_path / "out")]
    assert CliRunner().invoke(app, command).exit_code == 0
    first, second = (pd.read_csv(tmp_path / "out" / name / "events.csv") for name in "12")
    assert (first["estimate"] != second["estimate"]).all()
    truth = pd.read_csv(tmp_path / "out" / "2" / "truth.csv")
    both = hierx.run(tmp_path / "out" / "2" / "study.toml").population.merge(truth).set_index("term")
    assert len(both) == len(truth) == 6
    assert both.loc["intercept", "value"] == 2 == pytest.approx(both.loc["intercept", "mean"], abs=0.5)
    again = CliRunner().invoke(app, command)
    assert (again.exit_code, "not empty" in again.output) == (2, True)


def test_the_order_of_rows_does_not_matter(settings):
    (first,) = hierx.simulate(settings, prior=True)
    settings["data"]["observations"] = settings["data"]["observations"][::-1]
    pd.testing.assert_frame_equal(hierx.simulate(settings, prior=True)[0].events, first.events)
    assert not hierx.simulate(settings, prior=True, seed=2)[0].events.equals(first.events)
