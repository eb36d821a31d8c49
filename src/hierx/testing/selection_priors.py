"""Checks for selection priors. The example is `table`: a group's columns, with one row for each unit."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from hierx.core.contracts.selection_prior import SelectionPrior
from hierx.core.contracts.terms import Term
from hierx.core.numerics.arrays import BoolArray
from hierx.testing.common import (
    Calls,
    Check,
    general_checks,
    require,
    require_independent_rows,
    require_order_free,
    require_shape,
    same,
    seeded,
)


def _table(table: pd.DataFrame | None = None) -> pd.DataFrame:
    if table is not None:
        return table.copy()
    rows = list(product([10.0, 20.0, 40.0], ["f", "m"], [0, 1])) * 2
    return pd.DataFrame(rows, columns=["dose", "sex", "smoker"])


def _subsets(prior: SelectionPrior, **example: Any) -> tuple[BoolArray, Sequence[Term]]:
    """All subsets of the example's terms, or a sample of every size where there are too many."""
    terms = prior.terms(_table(**example))
    if len(terms) <= 12:
        return np.array(list(product([False, True], repeat=len(terms)))), terms
    by_size = np.tri(len(terms) + 1, len(terms), -1, dtype=bool)
    return seeded().permuted(np.repeat(by_size, 50, axis=0), axis=1), terms


def _calls(prior: SelectionPrior, **example: Any) -> Calls:
    subsets, terms = _subsets(prior, **example)
    return {
        "terms": (type(prior).terms, _table(**example)),
        "log_weight": (type(prior).log_weight, subsets, terms),
        "coefficient_sd": (type(prior).coefficient_sd, terms[0], 1.0),
    }


def terms_are_well_formed(prior: SelectionPrior, **example: Any) -> None:
    table = _table(**example)
    terms = prior.terms(table)
    names, labels = [term.name for term in terms], [label for term in terms for label in term.labels]
    require(len(terms) > 0, "`terms` gave none.")
    require(len(set(names)) == len(names) and len(set(labels)) == len(labels), f"terms share a name: {names}.")
    for term in terms:
        require_shape(term.values, (len(table), len(term.labels)), f"`values` of the term {term.name!r}")
        require(np.isfinite(term.values), f"the term {term.name!r} has a value that is not finite.")
        require(set(term.parents) <= set(names), f"a parent of {term.name!r} is not among the terms {names}.")


def terms_ignore_the_order_of_units(prior: SelectionPrior, **example: Any) -> None:
    require_order_free(
        lambda table: {term.name: term.values for term in prior.terms(table)}, _table(**example), "a term"
    )


def coefficient_sds_are_positive(prior: SelectionPrior, **example: Any) -> None:
    for term in prior.terms(_table(**example)):
        sd = prior.coefficient_sd(term, 1.0)
        require(0 < sd < np.inf, f"`coefficient_sd` is {sd} for {term.name!r}. It must be positive and finite.")


def weights_can_be_normalised(prior: SelectionPrior, **example: Any) -> None:
    subsets, terms = _subsets(prior, **example)
    log_weight = prior.log_weight(subsets, terms)
    require_shape(log_weight, (len(subsets),), "`log_weight`")
    require(log_weight < np.inf, "`log_weight` holds NaN or +inf. Bar a subset with −inf.")
    require(np.isfinite(log_weight).any(), "`log_weight` bars every subset.")


def subsets_are_weighed_independently(prior: SelectionPrior, **example: Any) -> None:
    subsets, terms = _subsets(prior, **example)
    require_independent_rows(lambda rows: prior.log_weight(rows, terms), subsets, name="`log_weight`")


def is_exchangeable_if_it_says_so(prior: SelectionPrior, **example: Any) -> None:
    if prior.exchangeable:
        subsets, terms = _subsets(prior, **example)
        require(
            same(prior.log_weight(np.sort(subsets, axis=1), terms), prior.log_weight(subsets, terms), 1e-9),
            "two subsets of one size have different weights. Set `exchangeable` to False.",
        )


def selection_prior_checks() -> list[Check]:
    return [
        terms_are_well_formed,
        terms_ignore_the_order_of_units,
        coefficient_sds_are_positive,
        weights_can_be_normalised,
        subsets_are_weighed_independently,
        is_exchangeable_if_it_says_so,
        *general_checks(_calls),
    ]
