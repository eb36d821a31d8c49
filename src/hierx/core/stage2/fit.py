"""Fit one population model: choose a scheme, sample to the target, and repair the scheme if it proves too weak."""

import time
from dataclasses import dataclass, field

import numpy as np

from hierx.core.numerics import diagnostics
from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.lanes import WIDTH
from hierx.core.numerics.randomness import generator
from hierx.core.population.design import Design
from hierx.core.stage1.fit import Quantities
from hierx.core.stage2.chains import Chains, Scheme
from hierx.core.stage2.checks import repair
from hierx.core.stage2.checks.pools import PoolChecks, check_pools
from hierx.core.stage2.checks.precision import PRECISION, Precision, measure, measure_effects, within_chain_shortfall
from hierx.core.stage2.cohort import Cohort
from hierx.core.stage2.shortcuts import simplified
from hierx.core.stage2.trace import Draws, Trace
from hierx.core.study.updates import UPDATES, Update, UpdateRule

PILOT_SWEEPS = 128
MAX_SCHEMES = 6
MAX_RESTARTS = 3
SLOW = 80  # sweeps for each effective draw, past which the exact sampler's extra moves are cheaper
KEPT_VALUES = 4_000_000  # of the units' draws, in the results


@dataclass(frozen=True)
class FitSettings:
    seed: int
    update: Update
    target_ess: int
    max_sweeps: int

    @property
    def rule(self) -> UpdateRule:
        return UPDATES[self.update]


@dataclass(frozen=True, eq=False)
class PopulationFit:
    draws: Draws
    precision: FloatArray  # [term, PRECISION]
    inclusion_error: FloatArray
    z: FloatArray  # [unit, parameter, draw]: up to 1,000 joint draws of the units
    quantities: list[Quantities]  # for each unit
    effect_means: list[tuple[str, str, FloatArray]]  # a parameter, an SD's term, and the posterior means under it
    scheme: Scheme
    first_checks: PoolChecks  # of the base pools
    last_checks: PoolChecks  # after any repair
    reasons: list[str]  # for each change of scheme
    problems: list[str]  # empty if the fit passed its checks
    sweeps: int
    evaluations: int  # of the likelihood, further draws included
    seconds: float

    @property
    def sweeps_per_draw(self) -> float:
        """Of one chain, for the slowest term."""
        effective = self.precision[~self.draws.selected, PRECISION.index("ess_bulk")]
        return float(self.sweeps * WIDTH / max(effective.min(), WIDTH))


@dataclass
class _Fitting:
    """The search for a scheme on which the fit meets its target."""

    cohort: Cohort
    design: Design
    settings: FitSettings
    reasons: list[str] = field(default_factory=list)
    checks: list[PoolChecks] = field(default_factory=list)
    evaluations: int = 0

    def __post_init__(self) -> None:
        rule, likelihood = self.settings.rule, self.cohort.model.has_likelihood
        self.checked = rule.approximation != "point"
        self.may_draw = likelihood and rule.enlarges
        self.may_be_exact = likelihood and rule.chooses
        self.least = repair.least_typical(len(self.cohort))

    def first_scheme(self) -> Scheme:
        size, rule = len(self.cohort), self.settings.rule
        pinned = [each.name for each in self.design.parameters if not each.residual]
        if rule.chooses and pinned:
            self.reasons.append(f"units share {', '.join(pinned)}, which stored draws cannot do")
        elif self.may_be_exact and sum(fit.draws for fit in self.cohort.fits) > repair.MAX_STORED / 2:
            self.reasons.append("a cohort this large would need very large pools")
        if self.reasons or not rule.pooled:
            return Scheme.uniform(size, exact=True)
        return (
            Scheme.uniform(size, exact=False, proposals=1) if rule.one_proposal else Scheme.uniform(size, exact=False)
        )

    def run(self) -> tuple[Trace, Draws, Precision]:
        scheme = self.first_scheme()
        for attempt in range(MAX_SCHEMES + 1):
            chains = Chains(
                self.cohort, self.design, scheme, generator(self.settings.seed, "population", self.design.name, attempt)
            )
            chains.warm_up()
            trace = Trace(chains, self.settings.target_ess)
            last = attempt == MAX_SCHEMES or not self.may_draw or bool(scheme.exact.all())
            outcome = (None if last else self._after_pilot(trace)) or self._sample(trace, last)
            self.evaluations += chains.evaluations
            if not isinstance(outcome, Scheme):
                return trace, *outcome
            scheme = (
                Scheme.uniform(len(self.cohort), exact=True)
                if self.may_be_exact and attempt == MAX_SCHEMES - 1
                else outcome
            )
        raise AssertionError("the last scheme is never replaced")

    def _check(self, chains: Chains) -> PoolChecks:
        self.checks.append(check_pools(chains) if self.checked else PoolChecks.unknown(len(self.cohort)))
        return self.checks[-1]

    def _repair(self, scheme: Scheme, wanted: float, reason: str) -> Scheme | None:
        budget = repair.exact_cost(self.cohort.model, len(self.design.parameters), self.settings.target_ess)
        better = repair.repaired(scheme, self.checks[-1], self.cohort, wanted, budget if self.may_be_exact else np.inf)
        if better:
            self.reasons.append(reason)
        return better

    def _after_pilot(self, trace: Trace) -> Scheme | None:
        """Judge the pools before the long run. The more of a quantity the data leave open, the larger they must be."""
        trace.extend(min(PILOT_SWEEPS, self.settings.max_sweeps))
        draws = trace.draws()
        values = diagnostics.rank_normalise(draws.values[~draws.selected])
        sweeps_per_draw = values[0].size / max(diagnostics.ess(values).min(), 1.0)
        if sweeps_per_draw > SLOW and self.may_be_exact:
            self._check(trace.chains)
            return self._too_slow()
        wanted = max(self.least, 0.5 * min(sweeps_per_draw, SLOW) * self.settings.target_ess)
        if repair.is_sound(self._check(trace.chains), wanted, slack=0.7 if self.reasons else 1.0):
            return None
        return self._repair(trace.chains.scheme, wanted, "too few stored draws fit the population")

    def _too_slow(self) -> Scheme:
        self.reasons.append("the chains mixed too slowly among the stored draws")
        return Scheme.uniform(len(self.cohort), exact=True)

    def _sample(self, trace: Trace, last: bool) -> Scheme | tuple[Draws, Precision]:
        target, most, scheme = self.settings.target_ess, self.settings.max_sweeps, trace.chains.scheme
        pooled = self.checked and not scheme.exact.all()
        length, restarts = max(250, 3 * target // 10), 0
        may_add_jumps = self.settings.rule.exact and not (self.settings.rule.approximation or pooled)
        while True:
            trace.extend(min(length, most) - trace.sweeps)
            draws = trace.draws()
            precision = measure(draws, pooled, target)
            needed = precision.shortfall * trace.sweeps
            is_hopeless = trace.sweeps > 10 * target and needed > 20 * most
            if precision.shortfall <= 1 or trace.sweeps >= most or is_hopeless:
                break
            if (
                precision.shortfall > 1.5
                and restarts < MAX_RESTARTS
                and 1.5 * measure(draws.second_half(), pooled, target).shortfall < precision.shortfall
            ):
                # Half the draws do better than all, so the chains had not settled when the record began.
                trace.chains.warm_up()
                trace.clear()
                restarts += 1
                continue
            if pooled and trace.sweeps > target:
                within = within_chain_shortfall(draws, target)
                if not last and self.may_be_exact and within * trace.sweeps * WIDTH > SLOW * max(target, 2500):
                    return self._too_slow()
                if within < 0.3:
                    wanted = 2 * min(precision.shortfall, 4) * repair.typical(self._check(trace.chains).effective)
                    if not last and (
                        better := self._repair(scheme, wanted, "the pools' own error was above the target")
                    ):
                        return better
                    if within < 0.1:  # more sweeps would not help
                        break
            if may_add_jumps and trace.sweeps > 2000 and needed * WIDTH > 2 * SLOW * max(target, 1000):
                trace.chains.add_jumps()
                may_add_jumps = False
            trace.chains.rebalance(precision.by_parameter)
            length = int(trace.sweeps * np.clip(1.05 * precision.shortfall, 1.15, 1.7))
        sound = repair.is_sound(self._check(trace.chains), self.least, slack=0.5)
        if not (sound or last) and (
            better := self._repair(scheme, self.least, "too few stored draws fit the final population")
        ):
            return better
        if precision.shortfall > 1 and not last and self.may_be_exact:
            return self._too_slow()
        return draws, precision


def fit_population(cohort: Cohort, design: Design, settings: FitSettings) -> PopulationFit:
    """A pure function of its arguments. Raises FitError where the chains cannot start."""
    started = time.process_time()
    cohort, design = simplified(cohort, design, settings.rule)
    search = _Fitting(cohort, design, settings)
    trace, draws, precision = search.run()
    scheme, model, checks = trace.chains.scheme, cohort.model, search.checks[-1]
    precision.terms[draws.selected] = measure_effects(draws, search.checked and not scheme.exact.all())

    problems = []
    if precision.shortfall > 1:
        problems.append(f"It missed its precision target after {trace.sweeps:,} sweeps: {precision.worst}.")
    if not repair.is_sound(checks, search.least, slack=0.5):
        weakest = ", ".join(
            cohort.units[unit].label for unit in np.lexsort((checks.effective, ~checks.hidden_mass))[:3]
        )
        remedy = 'Use update = "auto", which repairs this.' if model.has_likelihood else "Import more draws."
        problems.append(
            "Too few stored draws fit this population, so its answer may be biased. "
            f"The weakest units are {weakest}. {remedy}"
        )

    z = trace.unit_draws()
    sweeps_kept = int(np.clip(KEPT_VALUES / (z.shape[0] * z.shape[1]), 128, 1000)) // WIDTH
    kept = np.unique(np.linspace(0, z.shape[2] // WIDTH - 1, sweeps_kept).astype(int))
    return PopulationFit(
        draws,
        precision.terms,
        precision.inclusion_error,
        z[:, :, (kept[:, None] * WIDTH + np.arange(WIDTH)).ravel()],
        [Quantities.of(model, unit, model.space.natural(own)) for unit, own in zip(cohort.units, z, strict=True)],
        [(*label, means) for label, means in trace.effect_means().items()],
        scheme,
        search.checks[0],
        checks,
        search.reasons,
        problems,
        trace.sweeps,
        search.evaluations + int(np.array([fit.drawn for fit in cohort.fits]) @ (2.0**scheme.doublings - 1)),
        time.process_time() - started,
    )
