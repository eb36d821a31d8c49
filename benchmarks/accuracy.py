"""Whether the answers and their stated errors hold over many runs."""

import numpy as np
import pandas as pd
from scipy import stats

import hierx
from benchmarks.aspart import PLAIN
from benchmarks.harness import EXAMPLES, TERM, case, only, read_study, simulator

ASPART = EXAMPLES / "aspart" / "study.toml"
ZERO_SI = 1e-6  # a hundredth of the unit in which si is quoted


def simulated_aspart(bench, changes, **design):
    """The aspart example's study on newly simulated data."""
    settings = read_study(ASPART)
    del settings["data"]["exclude"], settings["cross_validation"]
    return bench.write_study(settings | changes, **simulator("aspart")(**design))


def simulated_cohort(bench, n_subjects, changes):
    """The minimal model example's study on newly simulated data, and the true parameters."""
    tables = simulator("minimal_model")(n_subjects, seed=2)
    return bench.write_study(read_study(EXAMPLES / "minimal_model" / "study.toml") | changes, **tables), tables["truth"]


@case
def seeds(bench):
    """The spread of each posterior mean over 20 seeds, beside its reported Monte Carlo error."""
    for name in bench.size(["aspart_tight", "theophylline"], ["theophylline"]):
        runs = bench.replicates([bench.study(name, seed=seed) for seed in range(1, bench.size(20, 2) + 1)])
        terms = pd.concat([tables["population"] for tables in runs]).groupby(TERM)
        ratios = terms["mean"].std() / terms.mcse_mean.agg(lambda errors: np.sqrt(np.mean(errors**2)))
        bench.record(f"{name}: largest spread / mcse_mean", ratios.max(), most=1.7, detail=f"at {ratios.idxmax()}")
        bench.record(f"{name}: median spread / mcse_mean", ratios.median(), least=0.6, most=1.25)


@case
def folds(bench):
    """Reweighted and refitted folds of the three-level aspart model."""
    settings = simulated_aspart(bench, {}, n_subjects=3) if bench.options.quick else bench.study("aspart")
    out, keys, scores, p_values = bench.folder(), settings["data"]["unit"], [], []
    for refit in (False, True):
        bench.command(
            only(settings, "visit") | {"cross_validation": {"refit": refit} | bench.size({}, {"score_error": 10})}, out
        )
        scores.append(pd.read_csv(out / "scores.csv").set_index(keys))
        p_values.append(pd.read_csv(out / "cv.csv").set_index([*keys, "parameter"]).p_value)
    reweighted, refitted = scores
    bench.agree("scores", reweighted.log_predictive - refitted.log_predictive, np.hypot(reweighted.mcse, refitted.mcse))
    bench.record("p-values: largest gap", (p_values[0] - p_values[1]).abs().max())


@case
def ranking(bench):
    """Which of the four structures cross-validation picks, over 20 simulated studies of the visit structure."""
    count, design = bench.size(20, 2), {"n_subjects": bench.size(22, 3), "effects": 0}
    changes = {"cross_validation": {}, "populations": only(read_study(ASPART), *PLAIN)["populations"]}
    # A p-value can be exactly uniform only if the error parameters have the priors that they were drawn from.
    errors = {
        "kappa": {"kind": "uniform", "low": 3, "high": 10},
        "lambda": {"kind": "uniform", "low": 0.04, "high": 0.09},
    }
    changes["model"] = {"kind": "insulin_aspart", "priors": errors}
    runs = bench.replicates([simulated_aspart(bench, changes, seed=100 + seed, **design) for seed in range(count)])
    true, cv = (pd.concat([run[name] for run in runs]).query("population == 'visit'") for name in ("ranking", "cv"))
    first = f"first in {(true.difference == 0).sum()}"
    near = ((true.difference == 0) | (-true.difference <= true.se_difference)).sum()
    bench.record("studies with `visit` first or within one SE", near, least=0.9 * count, detail=first)
    for parameter, p_values in cv.groupby("parameter").p_value:
        distance, limit = stats.kstest(p_values, "uniform").statistic, stats.kstwo.isf(0.001, len(p_values))
        bench.record(f"{parameter}: Kolmogorov distance of p-values from uniform", distance, most=limit)


@case
def diabetic(bench):
    """Each method's si for 200 simulated diabetic subjects, against the truth."""
    settings, truth = simulated_cohort(bench, bench.size(200, 5), {"sampling": {"workers": 2}})
    units = pd.read_csv(bench.command(settings, bench.folder())[1] / "units.csv").query("parameter == 'si'")
    errors = {}
    for method, own in units.merge(truth, on="subject").groupby("analysis", sort=False):
        covered = own.si.between(own["q2.5"], own["q97.5"]).mean()
        errors[method] = np.sqrt(np.mean((own["mean"] - own.si) ** 2)) / 1e-4
        bench.record(f"{method}: share of zero estimates", (own["mean"] < ZERO_SI).mean(), detail=f"of {len(own)}")
        bench.record(f"{method}: coverage of 95% intervals", covered, *((0.91, 0.99) if method == "cohort" else ()))
        bench.record(f"{method}: root mean square error, in 1e-4", errors[method])
    bench.record("the cohort's error / the best other method's", errors.pop("cohort") / min(errors.values()), most=1)


@case
def stage1_priors(bench):
    """One population model of the glucose tests, from flat-prior pools and from refined-prior pools."""
    settings = bench.study("ivgtt")
    populations = {"on_flat": {}, "on_refined": {"method": "refined"}}
    table = hierx.run(settings | {"populations": populations}).population.set_index(["population", "parameter", "term"])
    bench.agree_on_means("flat and refined", table.loc["on_flat"], table.loc["on_refined"])
    bench.record("least effective draws", table.ess_bulk.min(), least=1000)
