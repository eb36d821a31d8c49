"""Simulate data sets for a study, and save each with its truth and a study file of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w

from hierx.core.data.settings import DataSettings
from hierx.core.messages import InputError
from hierx.core.results.csv_text import write_csv
from hierx.core.study.loading import StudyLike, as_study
from hierx.core.study.schema import Study
from hierx.experiments.data_files import data_settings, event_table, in_full, stated_settings
from hierx.experiments.settings import MAX_REPLICATES, Scenario, read_settings
from hierx.experiments.simulator import Replicate, Simulator


@dataclass(frozen=True, eq=False)
class Simulation:
    """One simulated data set."""

    study: Study  # the original's settings on these data, ready for `hierx.run`
    events: pd.DataFrame
    covariates: pd.DataFrame
    truth: pd.DataFrame  # `population`, `parameter`, `term` and `value`, on the scales of population.csv
    unit_truth: pd.DataFrame  # the unit columns, `parameter` and `value`, on the natural scale
    rejected_populations: int  # drawn before this one, each with a unit that the model or its priors rule out
    redrawn_units: int  # for the same reason


def simulate(
    study: StudyLike,
    scenario: Mapping[str, Any] | str | Path | None = None,
    out: str | Path | None = None,
    replicates: int = 1,
    seed: int | None = None,
    **settings: Any,
) -> list[Simulation]:
    """Simulate data sets with a study's design and model.

    `scenario` is a scenario's file or its settings, which can also be given as keywords, such as `prior=True`.
    With `out`, one data set is written to that folder, and several to numbered folders within it.
    """
    study = as_study(study)
    if not 1 <= replicates <= MAX_REPLICATES:
        raise InputError(f"replicates is {replicates}, but it must be from 1 to {MAX_REPLICATES:,}.")
    if out is not None and Path(out).exists() and any(Path(out).iterdir()):
        raise InputError(f"{out} is not empty, and simulated data never replace a file. Choose a new folder.")
    simulator = Simulator.of(study, read_settings(Scenario, scenario or {}, **settings))
    for plugin, _ in study.analyses().values():
        simulator.require_data_for(plugin)
    simulations = []
    for number in range(1, replicates + 1):
        simulations.append(_tabulate(study, simulator, simulator.draw(study.seed if seed is None else seed, number)))
        if out is not None:
            folder = Path(out) / (str(number).zfill(len(str(replicates))) if replicates > 1 else "")
            _save(simulations[-1], study, simulator, folder)
    return simulations


def _tabulate(study: Study, simulator: Simulator, replicate: Replicate) -> Simulation:
    layout, model = simulator.layout, simulator.model
    events = event_table(replicate.units, layout.unit_columns, model.needs)
    data = DataSettings(
        events=events, covariates=layout.covariates, **data_settings(study, layout, model.needs, written=False)
    )
    truth = [(simulator.source.design.name, *label, value) for label, value in replicate.terms.items()]
    unit_truth = [
        (*unit.key, name, value)
        for unit, theta in zip(replicate.units, model.space.natural(replicate.z).T, strict=True)
        for name, value in zip(model.names, theta, strict=True)
    ]
    return Simulation(
        study.model_copy(update={"data": data}),
        events,
        layout.covariates,
        pd.DataFrame(truth, columns=["population", "parameter", "term", "value"]),
        pd.DataFrame(unit_truth, columns=[*layout.unit_columns, "parameter", "value"]),
        replicate.rejected_populations,
        replicate.redrawn_units,
    )


def _save(simulation: Simulation, study: Study, simulator: Simulator, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("events", "covariates", "truth", "unit_truth"):
        write_csv(in_full(getattr(simulation, name)), folder / f"{name}.csv")
    data = {"events": "events.csv", "covariates": "covariates.csv"}
    data |= data_settings(study, simulator.layout, simulator.model.needs, written=True)
    settings = stated_settings(study.model_copy(update={"data": data}))
    text = tomli_w.dumps({key: value for key, value in settings.items() if value != []})
    (folder / "study.toml").write_text(
        f"# Simulated data. The truth is in truth.csv and unit_truth.csv.\n{text}", "utf-8"
    )
