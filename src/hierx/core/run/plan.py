"""Read a study's data and validate everything that can be validated before sampling."""

from collections.abc import Mapping
from dataclasses import dataclass

from hierx.core.data.dataset import Dataset
from hierx.core.data.read import read_dataset
from hierx.core.messages import InputError, choices, placed
from hierx.core.model.model import Model
from hierx.core.output.columns import refuse_clashing_columns
from hierx.core.population.design import build_design
from hierx.core.population.folds import make_folds
from hierx.core.stage1.fit import Stage1
from hierx.core.stage2.fit import FitSettings
from hierx.core.study.schema import Study


@dataclass(frozen=True, eq=False)
class Plan:
    """Both mappings are by analysis, the main one first."""

    study: Study
    stages: Mapping[str, Stage1]
    datasets: Mapping[str, Dataset]

    def fit_settings(self, population: str) -> FitSettings:
        sampling = self.study.sampling
        update = self.study.populations[population].update or sampling.update
        return FitSettings(self.study.seed, update, sampling.target_ess, sampling.max_sweeps)


def plan_study(study: Study) -> Plan:
    stages, datasets = {}, {}
    for name, (plugin, estimator) in study.analyses().items():
        with placed(study.source):
            model = Model(plugin)
            _ = model.space  # refuses a prior that its parameter cannot have
        stages[name] = Stage1(model, estimator, study.seed, study.sampling.pool_ess)
        datasets[name] = read_dataset(study.data, model, study.used_columns())
    plan = Plan(study, stages, datasets)
    with placed(study.source):
        refuse_clashing_columns(study, [(stages[name].model, datasets[name]) for name in stages])
        known = list(dict.fromkeys(name for stage in stages.values() for name in stage.model.names))
        for name in study.hyperpriors.keys() - {"all", *known}:
            raise InputError(f"hyperpriors.{name}: no parameter has that name. {choices(name, ['all', *known])}")
        for name in study.populations:
            check_population(plan, name)
    return plan


def check_population(plan: Plan, name: str) -> None:
    method, settings = plan.study.populations[name].method, plan.fit_settings(name)
    update, rule = settings.update, settings.rule
    model = plan.stages[method].model
    design = build_design(plan.study, name, model, plan.datasets[method].covariates)
    if plan.study.cross_validation:
        make_folds(plan.study, plan.datasets[method].covariates)
    pinned = [
        each.name
        for each in design.parameters
        if not each.residual and not (each.shared and rule.approximation == "point")
    ]
    if not model.has_likelihood and rule.approximation != "normal" and (pinned or not rule.pooled):
        raise InputError(
            f"populations.{name}: this needs the likelihood, and imported draws have none. "
            "Give every parameter a residual, and leave `update` at its default."
        )
    if pinned and not rule.exact:
        raise InputError(
            f'populations.{name}: units share {pinned[0]!r}, which update = "{update}" cannot do. '
            'Use "auto" or "exact".'
        )
