from small_studies import estimates

import hierx
from hierx.core.run import progress


def test_a_log_shows_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    data = {"unit": ["subject", "visit", "meal"], "observations": estimates()}
    study = {"data": data, "model": "normal_estimate", "populations": {"main": {}}, "sampling": {"workers": 1}}
    hierx.run(study, progress=True)
    lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Population models to fit")]
    assert lines[0].endswith(": 1")
    assert len({line for line in lines if " s left" in line}) > 3
    assert lines[-1].endswith("100% done, about 0 s left")
