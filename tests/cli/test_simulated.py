import json
from functools import partial

from pcle_torch.cli.commands import simulate
from pcle_torch.simulate.cohort import write_cohort
from tests.cohorts import QUICK


def test_the_default_cohort_is_simulated_and_every_output_says_so(pcle, tmp_path, monkeypatch):
    monkeypatch.setattr(simulate, "write_cohort", partial(write_cohort, patients=8, field=160))
    output = tmp_path / "out"
    words = [f"output={output}", f"cache={tmp_path / 'cache'}", "protocol.folds=2", *QUICK]
    results = [pcle("train", *words), pcle("evaluate", *words)]
    file = sorted((tmp_path / "cache").glob("simulated-*/queries/*"))[0]
    query = tmp_path / f"query{file.suffix}"
    query.write_bytes(file.read_bytes())
    results.append(
        pcle("query", output, query, "--html", output / "q.html", "--csv", output / "q.csv")
    )
    for status, out, _ in results:
        assert status == 0 and "simulated" in out.replace(str(tmp_path), "")
    assert "simulated" in json.loads(pcle("query", output, query, "--json")[1])[0]["warnings"][0]
    for name in ("report.html", "q.html", "q.csv", "predictions.csv", "folds.csv"):
        assert "simulated" in (output / name).read_text().replace(str(tmp_path), "")
    for name in ("metrics.json", "atlas/atlas.json"):
        assert json.loads((output / name).read_text())["simulated"] is True
