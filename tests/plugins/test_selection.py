from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hierx import InputError, Term
from hierx.plugins.selection import BetaBinomial, InteractionCells, UniformModels


def size_probabilities(prior, n_terms):
    subsets = np.array(list(product([False, True], repeat=n_terms)))
    weight = np.exp(prior.log_weight(subsets, [Term.indicator(str(index), [0, 1]) for index in range(n_terms)]))
    return np.bincount(subsets.sum(axis=1), weight / weight.sum())


def test_uniform_models_give_binomial_sizes():
    assert size_probabilities(UniformModels(), 5) == pytest.approx(stats.binom(5, 0.5).pmf(range(6)))


@pytest.mark.parametrize(("a", "b"), [(1, 1), (0.5, 6)])
def test_beta_binomial_sizes_match_scipy(a, b):
    assert size_probabilities(BetaBinomial(a=a, b=b), 6) == pytest.approx(stats.betabinom(6, a, b).pmf(range(7)))


@pytest.mark.parametrize(("n_cells", "models"), [(4, [1, 4, 6, 1, 0]), (2, [1, 1, 0])])
def test_each_distinct_model_of_the_cells_counts_once(n_cells, models):
    assert size_probabilities(InteractionCells(), n_cells) == pytest.approx(np.array(models) / sum(models))


def test_cells_are_the_combinations_that_occur():
    table = pd.DataFrame({"meal": pd.Categorical(list("ddbb"), list("dlb")), "study": [2.0, 1.0, 1.0, 1.0]})
    assert {term.name: list(term.values[:, 0]) for term in InteractionCells().terms(table)} == {
        "meal=d:study=1": [0, 1, 0, 0],
        "meal=d:study=2": [1, 0, 0, 0],
        "meal=b:study=1": [0, 0, 1, 1],
    }
    assert [term.name for term in InteractionCells().terms(table[["study"]])] == ["study=1", "study=2"]


@pytest.mark.parametrize("values", [np.ones(5), np.arange(500)])
def test_one_cell_or_a_continuous_column_is_refused(values):
    with pytest.raises(InputError, match="weight"):
        InteractionCells().terms(pd.DataFrame({"weight": values}))
