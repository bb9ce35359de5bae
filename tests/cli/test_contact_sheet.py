import re

import numpy as np
import pytest
from PIL import Image

from tests.cohorts import write_rows
from tests.mosaic.test_screens import DISC, DISCS, captured


@pytest.mark.parametrize("options", [[], ["--quick"]])
def test_doubtful_fields_come_first_and_are_warned_of(tmp_path, pcle, options):
    stills = {f"good{i}": np.pad(DISCS[i], 30) for i in range(5)}
    stills["moved"] = np.pad(DISCS[5], (0, 60))
    stills["<two>"] = captured(DISCS, DISC, 48, "still")[0][6]
    rows = []
    for index, (name, still) in enumerate(stills.items()):
        Image.fromarray(still).save(tmp_path / f"{index}.png")
        rows.append({"id": name, "path": f"{index}.png", "patient": f"p{index}"})
    write_rows(tmp_path / "cases.csv", rows)
    sheet = tmp_path / "fields.html"
    status, printed, errors = pcle(
        "check", tmp_path / "cases.csv", "sift.radii=[16]", "--html", sheet, *options
    )
    assert status == 0, errors
    order = re.findall("<figcaption><b>(.*?)</b>", sheet.read_text())
    assert order == ["moved", "&lt;two&gt;", *list(stills)[:5]]
    assert sheet.read_text().count("In doubt: ") == 2
    warned = re.findall(r"- (\S+): The field of view is in doubt", printed)
    assert warned == ([] if options else ["moved", "<two>"])
