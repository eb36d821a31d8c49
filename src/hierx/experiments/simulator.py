"""Draw one data set: the population's terms, the units' parameters, then their observations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hierx.core.contracts.unit import Unit
from hierx.core.contracts.unit_model import LikelihoodModel, UnitModel
from hierx.core.messages import FitError, InputError, choices, placed
from hierx.core.model.model import Model
from hierx.core.model.segments import series_of
from hierx.core.numerics.arrays import BoolArray, FloatArray
from hierx.core.numerics.randomness import generator
from hierx.core.output.predictor import Predictor
from hierx.core.population.changing import population_model
from hierx.core.population.design import build_design
from hierx.core.population.generative import Series, add_residuals, draw_means
from hierx.core.study.schema import Study
from hierx.experiments.layout import Layout, read_layout
from hierx.experiments.settings import Scenario
from hierx.experiments.truth import Terms, TruthSource, truth_source

MAX_POPULATIONS = 1000  # drawn for one data set
MAX_UNIT_ROUNDS = 40


@dataclass(frozen=True, eq=False)
class Replicate:
    terms: Terms
    z: FloatArray  # [parameter, unit]
    units: list[Unit]  # as a table would hold them
    rejected_populations: int
    redrawn_units: int


@dataclass(frozen=True, eq=False)
class Simulator:
    model: Model
    layout: Layout
    source: TruthSource
    prepared: Sequence[Unit]  # the units as the model sees them; `rows` are the samples' places in the layout's

    @classmethod
    def of(cls, study: Study, scenario: Scenario, used: Sequence[str] = ()) -> "Simulator":
        """`used` names covariates that are needed besides the study's own."""
        name = population_name(study, scenario.population)
        plugin = study.analyses()[study.populations[name].method][0]
        model = Model(plugin)
        if not model.has_curve and getattr(type(plugin), "simulate", None) in (None, LikelihoodModel.simulate):
            raise InputError(f"{study.source}: the model {plugin.kind!r} does not define how to simulate data.")
        layout = read_layout(study, plugin, scenario, list(dict.fromkeys([*study.used_columns(), *used])))
        prepared = [_prepared(model, unit) for unit in layout.units]
        with placed(study.source):
            model = Model(plugin, prepared)
            _ = model.space  # refuses a prior that its parameter cannot have
            design = build_design(study, name, model, layout.covariates)
        model = population_model(model, design, prepared)
        return cls(model, layout, truth_source(study, model, design, layout, scenario), prepared)

    def require_data_for(self, plugin: UnitModel) -> None:
        """Refuse another model that reads something which the simulated data would lack."""
        own, other = self.model.needs, plugin.needs()
        differing = [name for name in ("response", "endpoints") if getattr(own, name) != getattr(other, name)]
        differing += [name for name in ("time", "doses") if getattr(other, name) > getattr(own, name)]
        for name in ("columns", "constants", "inputs"):
            differing += [each for each in getattr(other, name) if each not in getattr(own, name)]
        if differing:
            raise InputError(
                f"the model {plugin.kind!r} reads other data ({', '.join(differing)}) than {self.model.plugin.kind!r} "
                "simulates. Remove the method that uses it."
            )

    def draw(self, seed: int, replicate: int) -> Replicate:
        """A pure function of its arguments.

        Stage 2 targets the joint model restricted to the stage-1 priors' support, and does not renormalise it. So under
        the prior, one impossible unit rejects the whole population. Otherwise the population stands, and that unit is
        drawn again.
        """
        rng, rounds = generator(seed, "simulate", replicate), 1 if self.source.from_prior else MAX_UNIT_ROUNDS
        for rejected in range(MAX_POPULATIONS // rounds):
            try:
                return replace(self._populate(self.source.terms(rng), rounds, rng), rejected_populations=rejected)
            except FitError as error:
                cause = error
        raise InputError(
            f"{MAX_POPULATIONS:,} draws gave no data set in which every unit is possible. In the last, {cause} "
            "Narrow the hyperpriors, change the values, or widen model.priors."
        )

    def _populate(self, terms: Terms, rounds: int, rng: np.random.Generator) -> Replicate:
        """Units from one population. Raises FitError, with the cause, if one is impossible in every round."""
        size = len(self.prepared)
        means, z, units = self._means(terms, rng), np.empty((len(self.model.names), size)), {}
        pending, redrawn = np.ones(size, dtype=bool), 0
        for rounds_left in reversed(range(rounds)):
            z[:, pending] = self._scatter(means, terms, rng)[:, pending]
            possible, cause = self._inside_priors(z)
            if cause and not rounds_left:
                raise FitError(cause)
            theta = self.model.space.natural(z)
            curves = list(Predictor(self.model, self.prepared)(z.T[..., None])) if self.model.is_linked else None
            for index in np.flatnonzero(pending & possible).tolist():
                try:
                    units[index], pending[index] = self._observe(index, theta[:, index], rng, curves), False
                except (FitError, InputError) as error:
                    if not rounds_left:
                        raise FitError(str(error)) from None
            if not pending.any():
                break
            for series in series_of(self.prepared) if self.model.is_linked else ():
                pending[series] = pending[series].any()
            redrawn += int(pending.sum())
        return Replicate(terms, z, [units[index] for index in range(size)], 0, redrawn)

    def _means(self, terms: Terms, rng: np.random.Generator) -> FloatArray:
        """Each unit's z without its residual: [unit, parameter, 1]."""
        means, design = np.zeros((len(self.prepared), len(self.model.names), 1)), self.source.design
        for each in (each for each in design.parameters if each.shared):
            means[:, each.index] = self.model.parameters[each.index].transformed(np.array(terms[each.name, "shared"]))
        draw_means(design, _one_row(terms), means, rng)
        return means

    def _scatter(self, means: FloatArray, terms: Terms, rng: np.random.Generator) -> FloatArray:
        """z[parameter, unit], with residuals and nuisance parameters. A structure's terms are added to `terms`."""
        drawn, size = means.copy(), len(means)
        reported = add_residuals(self.source.design, _one_row(terms), drawn, rng)
        terms |= {label: float(values[0]) for label, values in reported.items()}
        z = drawn[..., 0].T
        for name, values in self.source.nuisance_values(size, rng).items():
            index = self.model.names.index(name)
            with np.errstate(invalid="ignore"):
                z[index] = self.model.parameters[index].transformed(values)
        return z

    def _inside_priors(self, z: FloatArray) -> tuple[BoolArray, str]:
        """Which units the stage-1 priors allow, and why another is not allowed if there is one."""
        space, cause = self.model.space, ""
        inside = (z >= space.low[:, None]) & (z <= space.high[:, None]) & np.isfinite(space.natural(z))
        for index, unit in np.argwhere(~inside)[:1]:
            parameter = self.model.parameters[index]
            cause = f"{parameter.name} was {parameter.natural(z[index, unit]):.3g}, outside its stage-1 prior."
        return np.asarray(inside.all(axis=0)), cause

    def _observe(
        self, index: int, theta: FloatArray, rng: np.random.Generator, curves: list[FloatArray] | None
    ) -> Unit:
        """Raises FitError or InputError where the model rules out these parameters, or would refuse the data."""
        unit, seen = self.layout.units[index], self.prepared[index]
        new = self.model.simulate(theta, seen, rng, curves[index][:, 0] if curves else None)
        if self.model.needs.response:
            if not np.isfinite(new.values).all():
                raise FitError(f"the model gave no prediction for the unit {unit.label!r}.")
            new = self.layout.assays[index].censor(new)

        def merged(old: FloatArray, fresh: FloatArray) -> FloatArray:
            result = old.copy()
            result[seen.rows] = fresh
            return result

        values, lower, upper = map(merged, (unit.values, unit.lower, unit.upper), (new.values, new.lower, new.upper))
        columns = {name: merged(column, new.columns[name]) for name, column in unit.columns.items()}
        unit = replace(unit, values=values, lower=lower, upper=upper, columns=columns, rows=None, source="simulated")
        self.model.prepare(unit)
        return unit


def _one_row(terms: Terms) -> Series:
    return {label: np.array([value]) for label, value in terms.items()}


def population_name(study: Study, name: str | None) -> str:
    """The named population, or else the study's first."""
    if not study.populations:
        raise InputError(f"{study.source}: there is no population model. Add one under [populations].")
    if name is not None and name not in study.populations:
        raise InputError(f"population: {study.source} has none named {name!r}. {choices(name, study.populations)}")
    return name or next(iter(study.populations))


def _prepared(model: Model, unit: Unit) -> Unit:
    try:
        model.prepare(unit)  # with the table's own row numbers, for any message
        seen = model.prepare(replace(unit, rows=np.arange(len(unit))))
    except FitError as error:
        raise InputError(f"the unit {unit.label!r} cannot be simulated under this design: {error}") from None
    if seen.rows is None or not np.array_equal(seen.values, unit.values[seen.rows], equal_nan=True):
        raise InputError(
            f"the model {model.plugin.kind!r} changes the observed values in `prepare`, so simulated ones could not "
            "be read back. Transform them in the data file instead."
        )
    return seen
