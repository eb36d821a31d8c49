import json
import tomllib
from pathlib import Path

import pytest
from fake_packages import DISCREPANCY, installing

import hierx
from hierx.core.contracts.registry import installed

UNREADABLE = DISCREPANCY.replace("limit: float", "limit: 'Undefined'")
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*/study.toml"))
STUDY = """
[data]
unit = "ID"
events = "events.csv"

[model]
kind = "one_compartment"
route = "oral"
error = "log_normal"
priors.cl = { kind = "log_normal", median = 3, sd = 1 }

[populations.main]
structure = { kind = "student_t", levels = ["site"], df = 5 }
include = { cl = ["age", { column = "weight", log = true }] }

[cross_validation]
discrepancy = { kind = "ratio", limit = 2 }
"""


@pytest.fixture(scope="module")
def validator(tmp_path_factory):
    checker = pytest.importorskip("jsonschema").Draft202012Validator
    with installing(tmp_path_factory.mktemp("site"), stranger=DISCREPANCY):
        schema = json.loads(json.dumps(hierx.study_schema(), allow_nan=False))
    checker.check_schema(schema)
    return checker(schema)


def test_the_table_lists_strangers_and_names_what_is_broken(tmp_path):
    clash = DISCREPANCY.replace('"ratio"', '"joint"')
    with installing(tmp_path, stranger=DISCREPANCY, faulty="1 / 0", rival=clash):
        table = " ".join(hierx.plugin_table().split())
    assert "ratio stranger Observed over predicted." in table
    assert "faulty failed to load: ZeroDivisionError" in table
    assert "two plugins define the discrepancy 'joint'" in table


def test_settings_show_their_meaning_type_and_default(tmp_path):
    with installing(tmp_path, stranger=DISCREPANCY):
        assert "limit  The ratio at which D is zero. (number; default 1.5)" in hierx.plugin_settings("ratio")
    assert "(number > 0; required)" in hierx.plugin_settings("half_normal")


def test_a_kind_under_two_hooks_shows_both():
    page = hierx.plugin_settings("log_normal")
    assert "log_normal: prior" in page
    assert "log_normal: error model" in page
    assert "sigma" in page


def test_every_installed_plugin_has_a_page():
    for kinds in installed().classes.values():
        for kind in kinds:
            assert "\nSettings\n" in hierx.plugin_settings(kind)


def test_an_unknown_kind_is_refused_with_a_guess():
    with pytest.raises(hierx.InputError, match="Did you mean 'nested'"):
        hierx.plugin_settings("nestd")


def test_a_plugin_with_an_unreadable_setting_spoils_nothing_else(tmp_path):
    with installing(tmp_path, stranger=UNREADABLE):
        assert "stranger.Ratio has a setting that no study file can give" in hierx.plugin_table()
        assert "Broken" in hierx.plugin_settings("ratio")
        offered = hierx.study_schema()["$defs"]["Discrepancy"]["anyOf"][0]["discriminator"]["mapping"]
    assert "difference" in offered
    assert "ratio" not in offered


def test_the_schema_accepts_a_strangers_plugin_and_the_examples(validator):
    for study in map(tomllib.loads, [STUDY, *(path.read_text(encoding="utf-8") for path in EXAMPLES)]):
        if not study.get("plugins"):
            validator.validate(study)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("limit = 2", "limt = 2"),
        ("limit = 2", 'limit = "high"'),
        ("df = 5", "df = 0"),
        ('"student_t"', '"nested"'),
        ('kind = "student_t", ', ""),
        (", sd = 1", ""),
        ('error = "log_normal"', 'error = "normal"'),
        ('{ kind = "log_normal", median = 3, sd = 1 }', '"log_normal"'),
        ("[cross_validation]", "[crossvalidation]"),
    ],
)
def test_the_schema_refuses_a_mistake(validator, old, new):
    assert not validator.is_valid(tomllib.loads(STUDY.replace(old, new)))
