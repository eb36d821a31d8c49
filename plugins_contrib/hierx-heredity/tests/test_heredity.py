from itertools import product

import numpy as np
import pandas as pd
import pytest
from hierx_heredity import Heredity

import hierx
from hierx.testing import check_plugin

TABLE = pd.DataFrame(list(product([0, 1], [0, 1], ["north", "south", "west"])), columns=["drug", "diet", "site"])


@pytest.mark.parametrize("needs", ["both", "either"])
def test_it_keeps_its_contract(needs):
    check_plugin(Heredity(needs=needs))


@pytest.mark.parametrize(("needs", "eligible"), [("both", 0.3**2), ("either", 1 - 0.7**2)])
def test_prior_inclusion_probabilities(needs, eligible):
    prior, subsets = Heredity(needs=needs, main=0.3, interaction=0.4), np.array(list(product([False, True], repeat=6)))
    weight = np.exp(prior.log_weight(subsets, prior.terms(TABLE)))
    assert weight @ subsets == pytest.approx([0.3] * 3 + [0.4 * eligible] * 3)


def test_an_interaction_with_a_category_has_a_column_for_each_level():
    *_, term = Heredity(pairs=[("site", "drug")]).terms(TABLE)
    assert (term.labels, term.parents) == (("drug:site=south", "drug:site=west"), ("drug", "site"))
    assert list(term.values[:, 1]) == list((TABLE["drug"] == 1) & (TABLE["site"] == "west"))


def test_a_pair_outside_the_group_is_refused():
    with pytest.raises(hierx.InputError, match="age"):
        Heredity(pairs=[("drug", "age")]).terms(TABLE)


def test_in_a_study_an_interaction_brings_in_its_main_effects():
    table = pd.concat([TABLE] * 4, ignore_index=True).assign(id=range(48), se=0.1)
    table["estimate"] = np.random.default_rng(1).normal(1.5 * table["drug"] * table["diet"], 0.25)
    study = {
        "data": {"unit": ["id"], "observations": table},
        "model": {"kind": "normal_estimate"},
        "covariates": {"design": {"columns": ["drug", "diet", "site"], "prior": "heredity"}},
        "populations": {"selected": {"select": ["design"]}},
        "report": False,
    }
    results = hierx.run(hierx.build_study(study))
    found = results.inclusion.set_index("covariate")
    assert results.status == 0
    assert (found.loc[["drug", "diet", "drug:diet"], "probability"] > 0.99).all()
    assert found.loc["drug:site", "probability"] <= found.loc["site", "probability"] < 0.5
    assert found.loc["drug:diet", "prior_probability"] == pytest.approx(1 / 8)
