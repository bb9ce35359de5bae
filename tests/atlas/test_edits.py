"""Relabelling, removing and sharing. Identifiers are planted, and every byte is searched."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from fastapi.testclient import TestClient
from PIL import Image

import pcle_torch
from pcle_torch import Atlas, Cohort, InputError
from pcle_torch.atlas.edits.outcome import Edit
from pcle_torch.atlas.edits.refitting import with_new_svm
from pcle_torch.cli.main import main
from pcle_torch.cohort.rated_tissue import tissue_digest
from pcle_torch.io.files import content_digest
from pcle_torch.io.images import preview
from pcle_torch.models.semantics import concept_margins, concept_svms_on, fit_concept_svms
from pcle_torch.rating.store import RatingStore, ShownCase
from pcle_torch.web.app import create_app
from pcle_torch.web.guard import Access
from pcle_torch.web.site import Site
from tests.cohorts import QUICK, quick_settings, texture, texture_cohort, write_rows
from tests.web.serving import probe_video

FIXTURES = Path(__file__).parents[1] / "fixtures"
GONE = ["Jones1-0", "Jones1-1"]
PLANTED = ["Jones", "WARD", "Wardname", "Drwho", "cohort-of-Smith"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """Removing empties the cache, which other tests share."""
    monkeypatch.setenv("PCLE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A cohort, two trainings and an evaluation under `outputs`, and ratings."""

    def more(number, row):
        row |= {"Wardname": f"WARD{number}", "concept:dark": number // 2 % 2}

    home = tmp_path_factory.mktemp("study")
    cohort = texture_cohort(home / "cohort-of-Smith", more, patients=6, prefix="Jones")
    words = [f"data.cohort={cohort}", "data.keep=[Wardname]", *QUICK]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        assert main(["train", *words, "seed=1"]) == main(["train", *words]) == 0
        assert main(["evaluate", *words, "protocol=lopo", "methods=[dense_sift]"]) == 0
    store = RatingStore(home / "outputs/train/ratings.sqlite")
    rater = store.add_rater("Drwho")
    for ids in (["Jones1-0", "Jones2-0"], ["Jones0-0", "Jones1-1", "Jones3-0"]):
        digests = (
            tissue_digest([content_digest(cohort / f"{x}.png")], [(None, None)]) for x in ids
        )
        drawn = store.begin_round(rater, list(map(ShownCase, ids, digests)))
        for slot in drawn.scores:
            store.rate(rater, drawn.key, slot, 2)
    return home


@pytest.fixture
def trained(study):
    shutil.copytree(study / "outputs", "outputs")
    return Path("outputs/train")


def containing(folder, *needles):
    """The files with one of these texts or bytes, in their name or their content."""
    wanted = [x.encode() if isinstance(x, str) else x for x in needles]
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return [
        f for f in files if any(x in bytes(f.relative_to(folder)) + f.read_bytes() for x in wanted)
    ]


def own_bytes(folder, ids):
    """These cases' rows in the index, and the names of their recordings and pictures."""
    index = Atlas.load(folder, "cpu").index
    own = index.subset([row for row, case in enumerate(index.cases) if case.id in ids])
    rows = [row for output in own.outputs.values() for row in output if row.isfinite().all()]
    rows = [row.numpy().tobytes() for row in rows if len(row.unique()) > 2]
    return [*rows, *own.names, *(digest for digest, *_ in own.recordings())]


def query(folder, sigma=1.0):
    return Atlas.load(folder, "cpu").query(texture(sigma, 99))


def test_a_patient_is_erased_from_all_that_the_product_wrote(study, trained, pcle):
    needles = ["Jones1", *own_bytes(trained, GONE)]
    Atlas.fit(Cohort.read(study / "cohort-of-Smith"), quick_settings())  # fills the cache
    picture = Atlas.load(trained, "cpu").index.holdings[2].mosaics[0]
    os.link(trained / "atlas/mosaics" / f"{picture}.png", "backup.png")
    (trained / "recordings-mine.csv").write_text("id,path\nJones1-0,a.png\n")
    assert len(containing("outputs", *needles)) > 20 and any(Path("cache/entries").iterdir())
    assert pcle("share", trained, "shared")[0] == 0

    status, out, _ = pcle("remove", trained, "--patient", "Jones1")
    assert status == 0
    assert containing("outputs", *needles) == [trained / "recordings-mine.csv"]
    assert not any(Path("cache/entries").iterdir()) and not [*Path("outputs").rglob("words.html")]
    assert [x[:2] for x in RatingStore(trained / "ratings.sqlite").ratings()] == [
        ("Jones0-0", "Jones3-0")
    ]
    assert "Jones0-0" in (trained / "recordings.csv").read_text()
    for said in (
        "recordings-mine.csv, which names",
        "hard link",
        "the visual words",
        "--case case-",
    ):
        assert said in out
    assert f"your own file {study}/cohort-of-Smith/Jones1-0.png" in out
    assert (study / "cohort-of-Smith/Jones1-0.png").is_file()
    assert [len(Atlas.load(x.parent, "cpu")) for x in Path("outputs").rglob("atlas.json")] == [
        10
    ] * 3
    assert (query(trained).label, query(trained, 4.0).label) == ("fine", "coarse")
    assert query(trained).classifier == "svm"


def test_another_cohort_with_the_same_ids_is_left_alone(trained, tmp_path):
    other = texture_cohort(tmp_path / "other", patients=2, seed=5, prefix="Jones")
    assert main(["train", f"data.cohort={other}", "output=outputs/runs/other", *QUICK]) == 0
    store = RatingStore(Path("outputs/runs/other/ratings.sqlite"))
    rater = store.add_rater("Drwho")
    drawn = store.begin_round(rater, [ShownCase("Jones1-0", "r1"), ShownCase("Jones0-0", "r2")])
    store.rate(rater, drawn.key, next(iter(drawn.scores)), 2)
    files = filter(Path.is_file, Path("outputs/runs/other").rglob("*"))
    before = {x: x.read_bytes() for x in files if x.suffix != ".sqlite"}
    edit = pcle_torch.remove(trained, case="Jones1-0")
    assert before == {x: x.read_bytes() for x in before} and len(store.ratings()) == 1
    assert any("other/atlas/atlas.json" in line for line in edit.left)
    assert edit.cases == ["Jones1-0"] and len(Atlas.load(trained, "cpu")) == 11


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (
            ["--patient", "Jones1", "--patient", "jones2"],
            "no patient 'jones2'. The nearest are 'Jones2'",
        ),
        ([], "Name a patient or a case"),
        (["--case", "Jones1-0", "--ratings", "absent.sqlite"], "absent.sqlite: no such file"),
        ([f"--patient=Jones{number}" for number in range(6)], "left with no case"),
    ],
)
def test_a_refused_removal_changes_nothing(trained, pcle, words, message):
    before = containing("outputs", "Jones1")
    status, _, error = pcle("remove", trained, *words)
    assert (status, message in error) == (2, True)
    assert containing("outputs", "Jones1") == before


@pytest.mark.parametrize("number", [1, 2])
def test_old_atlases_are_edited_and_shared(number, pcle):
    home = shutil.copytree(FIXTURES / f"format-{number}", Path("old"))
    old = Atlas.load(home, "cpu")
    case, step = old.index.cases[0], old.plan.diagnosis.classifier
    rows = old.examine_mosaics(list(old.index.mosaics(0))).output(step.features)
    assert pcle("share", home, "bare", "--no-images")[0] == 0
    assert pcle("query", "bare", home / "query.png", "--html", "page.html")[0] == 0
    assert not containing("bare", *(x.id for x in old.index.cases))
    client = TestClient(
        create_app(Site(Path("bare"), lambda: Atlas.load("bare", "cpu")), Access(), 5),
        "http://localhost:8000",
    )
    for key in Site(Path("bare"), lambda: Atlas.load("bare", "cpu")).current().rows:
        page = client.get(f"/view/{key}")
        assert (page.status_code, "histology.jpg" in page.text) == (200, False)

    needles = [case.id, *own_bytes(home, [case.id])]
    assert "the SVM" in pcle_torch.remove(home, patient=case.patient).refitted
    assert [file.name for file in containing(home, *needles) if "expected" not in file.name] in (
        [],
        ["ratings.csv"],
    )
    new = Atlas.load(home, "cpu")
    assert torch.cdist(rows, new.states[step.name]["support"]).min() > 1e-3
    expected = json.loads((home / "expected.json").read_bytes())[0]
    assert new.query(home / "query.png", pixel_size_um=0.85).label == expected["label"]

    first = new.index.cases[0]
    other = next(label for label in new.classes if label != first.label)
    write_rows(Path("fix.csv"), [{"id": first.id, "label": other}])
    assert "the embedding" in pcle_torch.relabel(home, "fix.csv").stale
    assert Atlas.load(home, "cpu").index.cases[0].label == other


@pytest.mark.parametrize(
    "changes", [{"method": "semantic_rbf_svm"}, {"stages": ["embedding"]}, {"pooling": "max"}]
)
def test_no_fitted_row_is_left(study, changes):
    settings = quick_settings(method=changes.get("method"), stages=changes.get("stages"))
    settings.classifier.pooling, settings.data.positive = changes.get("pooling", "mean"), "coarse"
    settings.texton.words, settings.classifier.operating_point = 8, "npv=0.9"
    atlas = Atlas.fit(Cohort.read(study / "cohort-of-Smith"), settings)
    name = atlas.plan.diagnosis.classifier.name
    atlas.save("atlas")
    features = atlas.index.outputs[atlas.plan.diagnosis.classifier.features.name]
    row = int(torch.cdist(atlas.states[name]["support"][:1], features).argmin())
    gone = [case.id for case in atlas.index.cases if case.patient == f"Jones{row // 2}"]
    needles = own_bytes("atlas", gone)
    for step, state in atlas.states.items():
        needles += [state["support"][row].numpy().tobytes()] if step.startswith("rbf") else []
    assert "the operating point" in pcle_torch.remove("atlas", case=gone).stale
    assert not containing("atlas", *needles)
    new = Atlas.load("atlas", "cpu")
    for key in ("threshold", "counts", "met", "positive"):
        assert new.states[name][key].equal(atlas.states[name][key])
    appearances = new.index.outputs[new.plan.strangeness.appearance.name].double()
    assert new.states[new.plan.strangeness.name]["mean"].allclose(appearances.mean(0))
    assert (query("atlas").label, query("atlas", 4.0).label) == ("fine", "coarse")

    pcle_torch.share("atlas", "bare", images=False)
    edit = pcle_torch.remove("bare", case=Atlas.load("bare", "cpu").index.cases[0].id)
    assert any("SVM was deleted" in x for x in edit.warnings) == ("pooling" in changes)
    assert query("bare").label == "fine"


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_concept_svms_keep_the_margins_of_the_other_cases(kernel):
    rows = torch.rand(12, 20, generator=torch.Generator().manual_seed(0))
    state = fit_concept_svms(rows, (rows[:, :2] > 0.5).long(), kernel, 10.0)
    fewer = concept_svms_on(state, list(range(1, 12)), kernel)
    old, new = (concept_margins(rows[1:], own, kernel) for own in (state, fewer))
    assert new.allclose(old, atol=1e-6)
    assert fewer["origin"].allclose(rows[1:].double().mean(0))


def test_an_added_case_goes_without_refitting(stored_atlas, tmp_path):
    shutil.copytree(stored_atlas, "atlas")
    more = Cohort.read(texture_cohort(tmp_path / "more", patients=1, seed=3, prefix="new"))
    assert len(pcle_torch.add("atlas", more, quick_settings())) == 18
    edit = pcle_torch.remove("atlas", patient="new0")
    assert (edit.stale, edit.refitted) == ([], [])
    assert Path("atlas/atlas.json").read_bytes() == (stored_atlas / "atlas.json").read_bytes()


def test_cases_of_unknown_patients_are_named_as_left(tmp_path):
    def blank(number, row):
        row["patient"] = "" if number == 3 else row["patient"]

    cohort = Cohort.read(texture_cohort(tmp_path / "cohort", blank, patients=3))
    Atlas.fit(cohort, quick_settings(stages=["words"])).save("atlas")
    edit = pcle_torch.remove("atlas", patient="p1")
    assert edit.cases == ["p1-0"] and "may be theirs: 'p1-1'" in edit.left[0]


def test_with_one_class_left_the_svm_goes(trained):
    edit = pcle_torch.remove(trained, patient=["Jones1", "Jones3", "Jones5"])
    assert "fewer than two classes" in edit.warnings[-1]
    result = query(trained, 4.0)
    assert (result.classifier, result.label) == ("neighbour_vote", "fine")
    assert "cannot recognise coarse tissue" in result.warnings[0]


def test_relabelling_teaches_the_svm(study, trained, pcle):
    rows = list(csv.DictReader((study / "cohort-of-Smith/cases.csv").read_text().splitlines()))
    swap = {"fine": "Coarse ", "coarse": "FINE"}
    rows = [row | {"label": swap[row["label"]]} for row in rows]
    rows[0] |= {"label": "unknown", "concept:dark": "1"}
    rows[1] |= {"label": "", "concept:dark": "NA"}
    write_rows(Path("fix.csv"), rows)
    status, out, _ = pcle("relabel", trained, "fix.csv")
    assert (status, "Refitted: the SVM" in out, "the concept scores" in out) == (0, True, True)
    cases = Atlas.load(trained, "cpu").index.cases
    assert [(x.label, x.concepts) for x in cases[:3]] == [
        *((None, {"dark": True}), ("fine", {}), ("fine", {"dark": True}))
    ]
    assert query(trained, 4.0).label == "fine"
    assert "changes nothing" in pcle("relabel", trained, "fix.csv")[1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id;label\nJones0-0;coarse\nJones9;fine", "row 3: the atlas has no case 'Jones9'"),
        ("id,label\nJones0-0,coarse\nJones0-1,corse", "row 3: label 'corse' is not among"),
        ("id,label\nJones0-0,coarse\nJones0-0,fine", "another label in row 2"),
        ("id,patient,label\nJones0-0,Jones1,coarse", "is of patient 'Jones0'"),
        ("id,diagnosis\nJones0-0,coarse", "no column label"),
        (
            "id,label\n" + "".join(f"Jones{n}-{i},fine\n" for n in (1, 3, 5) for i in (0, 1)),
            "two classes",
        ),
    ],
)
def test_a_refused_relabelling_changes_nothing(trained, table, message):
    before = (trained / "atlas/atlas.json").read_bytes()
    Path("fix.csv").write_text(table)
    with pytest.raises(InputError, match=message):
        pcle_torch.relabel(trained, "fix.csv")
    assert (trained / "atlas/atlas.json").read_bytes() == before


def test_an_atlas_that_only_searches_takes_new_classes(textures):
    Atlas.fit(Cohort.read(textures), quick_settings(stages=["words"])).save("atlas")
    write_rows(
        Path("fix.csv"),
        [{"id": f"p{n}-{i}", "label": "thin"} for n in range(0, 8, 2) for i in (0, 1)],
    )
    [warning] = pcle_torch.relabel("atlas", "fix.csv").warnings
    assert "label 'thin' is new beside the atlas's 'coarse'" in warning
    assert (Atlas.load("atlas", "cpu").classes, query("atlas").label) == (
        ("coarse", "thin"),
        "thin",
    )


@pytest.mark.parametrize("flags", [[], ["--no-images"]])
def test_a_shared_atlas_names_nobody_and_answers_alike(study, trained, pcle, flags):
    manifest = json.loads((trained / "atlas/atlas.json").read_bytes())
    manifest["settings"]["data"] |= {"sheet": "WARD", "patient_pattern": "Jones<patient>"}
    manifest["settings"]["deep"]["model"] = "/home/Drwho/weights"
    (trained / "atlas/atlas.json").write_text(json.dumps(manifest))
    atlas = Atlas.load(trained, "cpu")
    needles = [*PLANTED, *atlas.index.names, *(digest for digest, *_ in atlas.index.recordings())]
    assert pcle("share", trained, "shared", *flags)[0] == 0
    assert not containing("shared", *needles)
    assert {x.suffix for x in Path("shared").rglob("*.*")} == {".json", ".safetensors"} | (
        set() if flags else {".png"}
    )
    with (trained / "pseudonyms.csv").open() as file:
        key = {
            row["id"]: (row["id_pseudonym"], row["patient_pseudonym"])
            for row in csv.DictReader(file)
        }
    ids = [case.id for case in Atlas.load("shared", "cpu").index.cases]
    assert ids == sorted(name for name, _ in key.values())
    assert len({patient for _, patient in key.values()}) == 6
    old, new = query(trained), query("shared")
    assert [key[x.id] for x in old.neighbours] == [(x.id, x.patient) for x in new.neighbours]
    assert new.probabilities == pytest.approx(old.probabilities, abs=1e-6)
    assert new.concepts == old.concepts

    Image.fromarray(texture(1, 99)).save("new.png")
    assert pcle("query", "shared", "new.png", "--html", "told/shared.html")[0] == 0
    assert pcle("export", trained, "told/export", "--pseudonyms")[0] == 0
    files = ["--html", "told/page.html", "--csv", "told/rows.csv"]
    status, out, _ = pcle("query", trained, "new.png", "--pseudonyms", *files)
    assert (status, "Jones" in out, new.neighbours[0].id in out) == (0, False, True)
    assert not containing("told", "Jones0-", "Jones1-", "Jones2-", *PLANTED[1:])
    assert ids[0] in Path("told/export/cases.csv").read_text()
    again = [
        f"data.cohort={study / 'cohort-of-Smith'}",
        "atlas=shared",
        "output=test",
        "device=cpu",
    ]
    assert "already holds these files" in pcle("evaluate", *again)[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["outputs"], "Name a new folder"),
        (["outputs/train/atlas/in"], "inside the atlas"),
        (["new", "--key", "new/key.csv"], "would be shared too"),
        (["new", "--key", "outputs/train/recordings.csv"], "is not a key"),
    ],
)
def test_sharing_overwrites_nothing(trained, pcle, words, message):
    status, _, error = pcle("share", trained, *words)
    assert (status, message in error, Path("new").exists()) == (2, True, False)


def test_an_evaluation_can_use_the_pseudonyms(study, trained, pcle):
    assert pcle("share", trained, "shared")[0] == 0
    words = [f"data.cohort={study / 'cohort-of-Smith'}", "protocol=lopo", "methods=[dense_sift]"]
    key = f"pseudonyms={trained / 'pseudonyms.csv'}"
    assert pcle("evaluate", *words, key, "output=told", *QUICK)[0] == 0
    assert not containing("told", *PLANTED, str(study))
    [private] = trained.glob(".runs/pseudonyms-*")
    assert containing(private, "cohort-of-Smith") and (private / "evaluate.log").is_file()
    for taken in (trained, "outputs/evaluate", "."):
        assert "has real names" in pcle("evaluate", *words, key, f"output={taken}", *QUICK)[2]
    assert Atlas.load("shared", "cpu").index.cases[0].id in Path("told/folds.csv").read_text()
    plain, told = (Path(x, "metrics.json").read_bytes() for x in ("outputs/evaluate", "told"))
    assert json.loads(plain)["methods"] == json.loads(told)["methods"]


def test_a_sweep_with_pseudonyms_names_nobody_and_a_removal_reaches_it(study, trained, pcle):
    words = [f"data.cohort={study / 'cohort-of-Smith'}", "protocol=lopo", "protocol.by=[patient]"]
    words += [
        "methods=[dense_sift_end_to_end]",
        "metric.target=labels",
        "metric.end_to_end_steps=2",
    ]
    before = set(Path("outputs/runs").iterdir())
    key = trained / "pseudonyms.csv"
    assert pcle("evaluate", "-m", *words, "seed=0", f"pseudonyms={key}", *QUICK)[0] == 0
    [told] = set(Path("outputs/runs").iterdir()) - before
    assert not containing(told, *PLANTED, str(study)) and any(told.glob("0/metric/*/fold_patient*"))
    rows = [row for row in csv.reader(key.read_text().splitlines()) if row[1] == "Jones1"]
    names = [name for row in rows for name in row[2:]]
    assert len(containing(told, *names)) > 8
    pcle_torch.remove(trained, patient="Jones1")
    assert not containing("outputs", *names) and not (told / "0/report.html").exists()


def test_ids_keep_their_spaces_from_suggest_to_relabel_and_remove(pcle):
    names = ["a  b.png", "a b.png", "-c.png", "d.png"]
    for seed, name in enumerate(names):
        Image.fromarray(texture(1, seed)).save(name)
    assert pcle("init", ".")[0] == pcle("train", "data.cohort=.", "output=run", *QUICK)[0] == 0
    assert pcle("suggest", "run", "--csv", "next.csv")[0] == 0
    assert pcle("suggest", "run", "--csv", "next.csv")[0] == 0
    rows = list(csv.DictReader(Path("next.csv").read_text().splitlines()))
    write_rows(Path("next.csv"), [x | {"label": "wide" if "  " in x["id"] else "x"} for x in rows])
    for words in (
        ["suggest", "run", "--csv", "next.csv"],
        ["suggest", "run", "--csv", "cases.csv"],
        ["query", "run", ".", "--csv", "cases.csv"],
        ["query", "run", "d.png", "--html", "d.png"],
    ):
        before = Path(words[-1]).read_bytes()
        assert (pcle(*words)[0], Path(words[-1]).read_bytes()) == (2, before)
    assert len(pcle_torch.relabel("run", "next.csv").cases) == 4
    assert [x.id for x in Atlas.load("run").index.cases if x.label == "wide"] == ["a  b.png"]
    assert pcle_torch.remove("run", case="a  b.png").cases == ["a  b.png"]


@pytest.mark.parametrize("number", [1, 2])
def test_training_keeps_the_cases_added_by_an_earlier_release(number, textures, pcle):
    home = shutil.copytree(FIXTURES / f"format-{number}", Path("old"))
    more = texture_cohort(Path("more"), lambda _, row: row.pop("label"), patients=1, prefix="new")
    pcle_torch.add(home, Cohort.read(more), quick_settings())
    manifest = json.loads((home / "atlas/atlas.json").read_bytes()) | {"format": number}
    for case in manifest["cases"]:
        del case["holding"]["added"], case["holding"]["origins"]
    (home / "atlas/atlas.json").write_text(json.dumps(manifest))
    assert [x.added for x in Atlas.load(home).index.holdings] == [False] * 8 + [True] * 2
    status, _, error = pcle("train", f"data.cohort={textures}", f"output={home}", *QUICK)
    assert (status, "lacks: new0-0, new0-1." in error) == (2, True)


def test_videos_refit_as_they_trained_and_go_from_earlier_results(pcle):
    rows = [{"path": f"Jones{n}.mp4", "patient": f"Jones{n}"} for n in range(5)]
    for number, row in enumerate(rows):
        row["label"] = ("fine", "coarse")[number % 2]
        probe_video(Path(row["path"]), row["label"], number, frames=30, side=64)
    write_rows(Path("cases.csv"), rows)
    words = ["data.cohort=.", "output=run", "cache=mine", "data.positive=coarse", *QUICK]
    assert pcle("train", *words)[0] == pcle("train", *words, "classifier.pooling=max")[0] == 0
    atlas = Atlas.load("run", "cpu")
    name = atlas.plan.diagnosis.classifier.name
    torch.testing.assert_close(
        with_new_svm(atlas, Edit()).states[name], atlas.states[name], rtol=1e-3, atol=1e-3
    )
    needles = ["Jones2", *own_bytes("run", ["Jones2.mp4"])]
    kinds = {file.parent.name for file in containing("run/earlier", *needles)}
    assert kinds >= {"videos", "tracks", "mosaics", "tensors"}
    pcle_torch.share("run", "shared")
    assert not containing("shared", "Jones", *atlas.index.names)
    pcle_torch.remove("run", patient="Jones2")
    assert not containing("run", *needles) and not any(Path("mine/entries").iterdir())


def test_a_histology_preview_has_none_of_its_files_metadata():
    tags = Image.Exif()
    tags[315] = "Drwho"
    Image.fromarray(texture(2, 0)).convert("RGB").save("slide.jpg", exif=tags, comment=b"Drwho")
    assert b"Drwho" in Path("slide.jpg").read_bytes()
    assert b"Drwho" not in preview(Path("slide.jpg"))
