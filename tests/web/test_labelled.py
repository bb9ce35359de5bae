from dataclasses import replace

from pcle_torch import Atlas
from pcle_torch.web.site import case_key


def test_the_switch_to_labelled_cases(client_of, stored_atlas, tmp_path):
    address = f"/view/{case_key('p2-0')}"
    assert 'id="labelled"' not in client_of(stored_atlas).get(address).text
    atlas = Atlas.load(stored_atlas)
    cases = enumerate(atlas.index.cases)
    atlas.index.cases = [x if row < 3 else replace(x, label=None) for row, x in cases]
    client = client_of(atlas.save(tmp_path / "atlas"))
    every, known = (client.get(address + query).text for query in ("", "?labelled=1"))
    assert f"{address}?labelled=1" in every and "No diagnosis" in every
    assert f"{address}?labelled=0" in known and "No diagnosis" not in known
    assert "3 of them have a diagnosis" in client.get("/").text
