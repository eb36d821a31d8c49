"""A population model as numbers: groups, regression columns and priors for each parameter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hierx.core.contracts.prior import Prior
from hierx.core.contracts.registry import installed
from hierx.core.contracts.structure import PopulationStructure
from hierx.core.messages import InputError, choices, placed
from hierx.core.model.model import Model
from hierx.core.numerics.arrays import FloatArray, IntArray
from hierx.core.population.regression import Regression, regression
from hierx.core.study.schema import Hyperprior, ParameterSettings, Population, Study

Label = tuple[str, str]  # a parameter and a term
VAGUE = 1e6  # the nominal SD for a shared parameter, whose real prior is its stage-1 prior


@dataclass(frozen=True, eq=False)
class ParameterDesign:
    """The population model of one parameter."""

    name: str
    index: int  # among the unit model's free parameters
    structure: PopulationStructure | None  # None for an error parameter shared by all units
    levels: Mapping[str, IntArray]  # each unit's group, numbered from 0
    intercept: tuple[float, float]  # its normal prior's mean and SD
    sd_prior: Prior
    regression: Regression
    effect_range: float

    @property
    def shared(self) -> bool:
        return self.structure is None

    @property
    def residual(self) -> bool:
        return self.structure is not None and self.structure.residual

    @property
    def sd_terms(self) -> list[str]:
        return [f"sd_{level}" for level in self.levels] + ["sd_residual"] * self.residual


@dataclass(frozen=True, eq=False)
class Design:
    name: str
    parameters: tuple[ParameterDesign, ...]

    @property
    def size(self) -> int:
        """The number of SDs and coefficients."""
        return sum(len(each.sd_terms) + each.regression.prior_sd.size for each in self.parameters)

    def by_structure(self) -> list[tuple[PopulationStructure, list[ParameterDesign]]]:
        """Each structure with the parameters whose residuals it governs."""
        governed: dict[int, tuple[PopulationStructure, list[ParameterDesign]]] = {}
        for each in self.parameters:
            if each.structure and each.residual:
                governed.setdefault(id(each.structure), (each.structure, []))[1].append(each)
        return list(governed.values())


def build_design(
    study: Study, name: str, model: Model, table: pd.DataFrame, medians: FloatArray | None = None
) -> Design:
    """`table` is the units' covariates and medians[unit, parameter] their stage-1 medians of z.

    Without medians, the defaults that depend on them are placeholders, which serves to validate the model.
    """
    population = study.populations[name]
    if len(table) < 2:
        raise InputError(f"populations.{name}: a population needs at least two units, and the data have {len(table)}.")
    varying = _varying(population, model)
    for setting, given, known in (
        ("parameters", population.parameters, model.names),
        ("include", population.include, varying),
    ):
        for key in given:
            if key not in known:
                raise InputError(
                    f"populations.{name}.{setting}: {key!r} is not a parameter with a population model. "
                    f"{choices(key, known)}"
                )
    designs = []
    for index, parameter in enumerate(model.parameters):
        centres = np.arange(2.0) if medians is None else medians[:, index]
        if parameter.name in varying:
            with placed(f"populations.{name}"):
                designs.append(_parameter_design(study, population, model, index, table, centres))
        elif parameter.name in model.shared:
            vague = float(np.median(centres)), VAGUE * max(1.0, float(np.abs(centres).max()))
            designs.append(
                ParameterDesign(
                    parameter.name, index, None, {}, vague, _uniform(1.0), regression(table, [], [], (0, 1), 1), np.nan
                )
            )
    if not designs:
        raise InputError(f"populations.{name}: the model has only nuisance parameters. Name one under `parameters`.")
    design = Design(name, tuple(designs))
    with placed(f"populations.{name}"):
        for structure, governed in design.by_structure():  # lets a structure refuse its parameters before any sampling
            structure.draw(tuple(each.name for each in governed), 1, {}, np.random.default_rng(0))
    return design


def _varying(population: Population, model: Model) -> list[str]:
    return [each.name for each in model.parameters if not each.nuisance or each.name in population.parameters]


def _uniform(high: float) -> Prior:
    prior = installed().find(Prior.hook, "uniform").model_validate({"low": 0, "high": high})
    assert isinstance(prior, Prior)
    return prior


def _parameter_design(
    study: Study, population: Population, model: Model, index: int, table: pd.DataFrame, medians: FloatArray
) -> ParameterDesign:
    parameter = model.parameters[index]
    own = population.parameters.get(parameter.name, ParameterSettings())
    structure = own.structure or population.structure
    general, particular = (study.hyperpriors.get(key, Hyperprior()) for key in ("all", parameter.name))
    stated = general.model_copy(update={key: value for key, value in particular if value is not None})
    # Vague on a log or logit scale is 100. On the natural scale it depends on the parameter's units.
    vague = (
        100.0 if parameter.scale != "identity" else 10 ** np.ceil(np.log10(max(1000, 10 * np.median(np.abs(medians)))))
    )
    intercept, coefficient = (
        (prior and prior.normal_moments()) or (0.0, vague) for prior in (stated.intercept, stated.coefficient)
    )
    effect_range = stated.effect_range or float(np.ptp(medians)) or 1.0
    groups = [
        study.covariates[group] for group in dict.fromkeys(population.select if own.select is None else own.select)
    ]
    columns = regression(table, population.include.get(parameter.name, []), groups, coefficient, effect_range)
    levels = {level: pd.factorize(np.asarray(group))[0] for level, group in structure.groups(table).items()}
    _refuse_confounded(levels, structure.residual)
    return ParameterDesign(
        parameter.name, index, structure, levels, intercept, stated.sd or _uniform(vague), columns, effect_range
    )


def _refuse_confounded(levels: Mapping[str, IntArray], residual: bool) -> None:
    for position, (level, group) in enumerate(levels.items()):
        if level == "residual":
            raise InputError(
                "a level cannot be named 'residual', as sd_residual would then mean two things. Rename the column."
            )
        if group.max() == 0:
            raise InputError(
                f"the level {level!r} has one group, so its SD cannot be told from the intercept. Remove the level."
            )
        if residual and group.max() == group.size - 1:
            raise InputError(
                f"the level {level!r} has one unit in every group, so its SD cannot be told from the residual. "
                "Remove the level."
            )
        for other in list(levels)[:position]:
            if np.array_equal(levels[other], group):
                raise InputError(
                    f"the levels {other!r} and {level!r} make the same groups, so their SDs cannot be told apart. "
                    "Remove one."
                )


def nested_runs(levels: Sequence[IntArray]) -> list[list[int]]:
    """The levels' positions, in runs in which each nests in the one before. Crossed levels need several runs."""
    runs: list[list[int]] = []
    for position in sorted(range(len(levels)), key=lambda position: levels[position].max()):
        inner = levels[position]
        home = next(
            (run for run in runs if len(set(zip(inner, levels[run[-1]], strict=True))) == inner.max() + 1), None
        )
        if home is None:
            runs.append([position])
        else:
            home.append(position)
    return runs or [[]]
