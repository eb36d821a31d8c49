"""Draw units from a population: z = intercept + x·β + an effect for each level's group + a residual.

Each row is one population. Its terms are as in population.csv, with 0 or NaN for a covariate that is out of the model.
"""

from collections.abc import Mapping

import numpy as np

from hierx.core.numerics.arrays import FloatArray
from hierx.core.population.design import Design, Label, ParameterDesign

Series = Mapping[Label, FloatArray]  # [row] for each term


def regression_line(design: ParameterDesign, terms: Series) -> FloatArray:
    """intercept + x·β, as [unit, row]."""
    regression, intercept = design.regression, terms[design.name, "intercept"]
    slopes = [terms[design.name, label] * term.scale for term in regression.terms for label in term.labels]
    # The offset already holds each coefficient's prior mean.
    deviations = np.nan_to_num(slopes).reshape(-1, intercept.size) - regression.prior_mean[:, None]
    return intercept + regression.offset[:, None] + regression.columns.T @ deviations


def draw_means(design: Design, terms: Series, z: FloatArray, rng: np.random.Generator) -> None:
    """Set z[unit, parameter, row] to the regression line plus new group effects, for each parameter that has them."""
    for each in (each for each in design.parameters if not each.shared):
        z[:, each.index] = regression_line(each, terms)
        for level, groups in each.levels.items():
            effects = rng.standard_normal((groups.max() + 1, z.shape[2])) * terms[each.name, f"sd_{level}"]
            z[:, each.index] += effects[groups]


def add_residuals(design: Design, terms: Series, z: FloatArray, rng: np.random.Generator) -> Series:
    """Add new residuals to z[unit, parameter, row]. Returns the structures' own terms, known or drawn."""
    reported: dict[Label, FloatArray] = {}
    rows = np.array(list(terms.values())).T.tolist()
    for structure, governed in design.by_structure():
        names, indices = tuple(each.name for each in governed), [each.index for each in governed]
        for row, values in enumerate(rows):
            known = dict(zip(terms, values, strict=True))
            latent = structure.draw(names, len(z), known, rng)
            noise = rng.standard_normal((len(z), len(names)))
            if latent.correlation is not None:
                noise = noise @ np.linalg.cholesky(latent.correlation[0]).T
            sd = np.array([[known[name, "sd_residual"]] for name in names])
            z[:, indices, row] += (latent.offset + sd * noise[..., None] / np.sqrt(latent.precision))[..., 0]
            for label, value in latent.report.items():
                reported.setdefault(label, np.empty(len(rows)))[row] = value[0]
    return reported
