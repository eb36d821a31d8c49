import pytest
from fake_packages import DISCREPANCY, installing

from hierx import InputError
from hierx.core.contracts.registry import installed

HOOK = "hierx_discrepancies"


def test_every_built_in_module_loads():
    assert installed().broken == {}


def test_a_package_is_found_by_its_entry_point(tmp_path):
    with installing(tmp_path, stranger=DISCREPANCY) as registry:
        assert registry.find(HOOK, "ratio").__module__ == "stranger"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("import hierx", "import absent_library", "absent_library"),
        ("import hierx", "import hierx(", "SyntaxError"),
        ("import hierx", "raise SystemExit('no licence')", "no licence"),
        ("def hierx_discrepancies", "def hierx_discrepancy", "unknown hook 'hierx_discrepancy'"),
        ("def hierx_discrepancies", "def hierx_priors", "not a subclass of Prior"),
        ("@hierx.hookimpl", "", "registers no plugin"),
        ("[Ratio]", "[Ratio()]", "not a subclass of Discrepancy"),
        (' = "ratio"', "", "has no kind"),
        ("def evaluate", "def evalute", "must define evaluate"),
    ],
)
def test_a_broken_plugin_is_named_and_stops_only_its_own_users(tmp_path, old, new, cause):
    with installing(tmp_path, stranger=DISCREPANCY.replace(old, new)) as registry:
        assert cause in registry.broken["stranger"]
        assert registry.find(HOOK, "difference")
        with pytest.raises(InputError, match=f"stranger failed to load.*{cause}"):
            registry.find(HOOK, "ratio")


def test_two_plugins_of_one_kind_are_both_named(tmp_path):
    with installing(tmp_path, first=DISCREPANCY, second=DISCREPANCY) as registry:
        assert registry.find(HOOK, "difference")
        with pytest.raises(InputError, match=r"(first|second)\.Ratio and (first|second)\.Ratio"):
            registry.find(HOOK, "ratio")


@pytest.mark.parametrize(
    ("kind", "message"), [("diference", "Did you mean 'difference'"), (None, "needs a `kind`"), ([1], "Choose from")]
)
def test_an_unknown_kind_lists_the_installed_ones(kind, message):
    with pytest.raises(InputError, match=message):
        installed().find(HOOK, kind)
