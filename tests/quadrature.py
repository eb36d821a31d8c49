"""Exact posteriors of small hierarchical models, by dense algebra and grids. Nothing here uses hierx's samplers."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import stats
from scipy.special import logsumexp, softmax

INTERCEPT_SD, SD_SCALE = 2.0, 1.0
HYPERPRIORS = {
    "intercept": {"kind": "normal", "mean": 0, "sd": INTERCEPT_SD},
    "sd": {"kind": "half_normal", "scale": SD_SCALE},
}


def sd_grid(size, top=4.0):
    """Nodes that crowd near zero, and their log prior masses."""
    roots = (np.arange(size) + 0.5) / size
    return top * roots**2, stats.halfnorm(scale=SD_SCALE).logpdf(top * roots**2) + np.log(2 * top * roots / size)


def moments(weight, values, variances=0.0):
    mean = np.sum(weight * values)
    return mean, np.sqrt(np.sum(weight * ((values - mean) ** 2 + variances)))


@dataclass
class Exact:
    log_evidence: float
    terms: dict  # term → (mean, sd)


def linear(y, se, levels, columns=None, size=28):
    """y ~ N(intercept + Σ column · β + Σ effects, se²). `levels` maps a term to groups, `columns` to (x, prior SD)."""
    nodes, log_mass = sd_grid(size)
    index = np.array(list(product(range(size), repeat=len(levels))), dtype=int).reshape(size ** len(levels), -1)
    columns = {"intercept": (np.ones(len(y)), INTERCEPT_SD), **(columns or {})}
    covariance = (
        np.diag(np.square(se)) + sum(np.outer(x, x) * sd**2 for x, sd in columns.values()) + np.zeros((1, 1, 1))
    )
    for position, group in enumerate(levels.values()):
        covariance = covariance + nodes[index[:, position], None, None] ** 2 * np.equal.outer(*[np.asarray(group)] * 2)
    inverse = np.linalg.inv(covariance)
    log_joint = log_mass[index].sum(axis=1) - 0.5 * (inverse @ y @ y + np.linalg.slogdet(2 * np.pi * covariance)[1])
    weight = softmax(log_joint)
    terms = {term: moments(weight, nodes[index[:, position]]) for position, term in enumerate(levels)}
    for term, (x, sd) in columns.items():
        terms[term] = moments(weight, sd**2 * inverse @ y @ x, sd**2 - sd**4 * inverse @ x @ x)
    return Exact(logsumexp(log_joint), terms)


def one_level(z, log_likelihood, intercepts, density=stats.norm.pdf, top=4.0):
    """Any likelihoods log_likelihood[unit, z] on an even grid, under z = intercept + sd × a draw from `density`."""
    sds, log_mass = sd_grid(60, top)
    peak = log_likelihood.max(axis=1, keepdims=True)
    likelihood, step = np.exp(log_likelihood - peak), z[1] - z[0]
    log_joint, first = np.empty((intercepts.size, sds.size)), np.empty((len(likelihood), intercepts.size, sds.size))
    for column, sd in enumerate(sds):
        kernel = density((z[:, None] - intercepts) / max(sd, step)) / max(sd, step) * step
        marginal = likelihood @ kernel + 1e-300
        log_joint[:, column] = np.log(marginal).sum(axis=0) + log_mass[column]
        first[:, :, column] = (likelihood * z) @ kernel / marginal
    log_joint += stats.norm(0, INTERCEPT_SD).logpdf(intercepts)[:, None] + np.log(intercepts[1] - intercepts[0])
    weight = softmax(log_joint)
    terms = {"intercept": moments(weight, intercepts[:, None]), "sd_residual": moments(weight, sds[None])}
    return Exact(logsumexp(log_joint) + peak.sum(), terms), (first * weight).sum(axis=(1, 2))


def errors(results, terms, population="main", parameter="effect"):
    """For each term: the mean's error in reported MCSEs, that MCSE in posterior SDs, and the ratio of the SDs."""
    table = results.population.set_index(["population", "parameter", "term"])
    rows = [(table.loc[population, parameter, term], *exact) for term, exact in terms.items()]
    return np.array([((row["mean"] - mean) / row.mcse_mean, row.mcse_mean / sd, row.sd / sd) for row, mean, sd in rows])


def assert_agrees(results, terms, **where):
    """Within four Monte Carlo errors, which must themselves be small, so that a noisy chain cannot pass."""
    assert results.status == 0, results.findings
    gap, relative_error, sd_ratio = errors(results, terms, **where).T
    assert np.abs(gap).max() < 4, dict(zip(terms, gap, strict=True))
    assert relative_error.max() < 0.08
    np.testing.assert_allclose(sd_ratio, 1, atol=0.15)
