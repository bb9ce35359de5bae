import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from pcle_torch import Atlas, Cohort
from pcle_torch.cli.main import main
from pcle_torch.rating import rounds
from pcle_torch.rating.store import store_beside
from pcle_torch.settings.groups import DataSettings
from pcle_torch.web.guard import Access
from pcle_torch.web.site import case_key
from tests.cohorts import quick_settings


@pytest.fixture
def atlas(video_atlas, tmp_path):
    return shutil.copytree(video_atlas, tmp_path / "atlas")


def link_of(atlas, name, mode=None):
    return f"/rate/{store_beside(atlas).add_rater(name, mode).secret}"


def rate_round(client, link, score=1, times=1):
    state = client.post(f"{link}/next").json()
    for each in state["slots"][1:] * times:
        address = f"{link}/rounds/{state['round']}/{each['slot']}?score={score}"
        assert client.put(address).status_code == 200
    return state["round"]


def test_the_owner_adds_and_revokes_raters(atlas, client_of):
    owner, store = client_of(atlas), store_beside(atlas)
    assert owner.get("/raters").status_code == 200
    assert owner.post("/raters", data={"name": " "}).status_code == 400
    assert owner.get("/rate/unknown").status_code == 404
    assert not store.path.exists()
    text = owner.post("/raters", data={"name": "=<b>Ann", "mode": "nearest"}).text
    link = f"/rate/{store.raters()[0].secret}"
    assert link in text
    assert "<b>Ann" not in text
    rater = client_of(atlas)
    rate_round(rater, link, -2)
    assert [rater.get(path).status_code for path in ("/raters", "/raters/ratings.csv")] == [403] * 2
    owner.post("/raters/revoke", data={"name": "=<b>Ann"})
    assert rater.post(f"{link}/next").status_code == 404
    assert owner.get("/raters/ratings.csv").text.count(",-2,'=<b>Ann,nearest,") == 3


def test_adding_a_known_name_changes_nothing(atlas, client_of):
    owner, store = client_of(atlas), store_beside(atlas)

    def post(**form):
        return owner.post("/raters", data={"name": "Nan"} | form).status_code

    assert post(mode="nearest", new="1") == 200
    (rater,) = store.raters()
    assert (post(mode="density", new="1"), store.raters()) == (400, [rater])
    assert (post(mode="density"), store.raters()) == (200, [rater._replace(mode="density")])
    store.revoke("Nan")
    assert (post(mode="density", new="1"), post(mode="nearest")) == (400, 400)
    assert store.raters()[0].secret is None
    assert post() == 200
    assert store.raters()[0].secret not in (None, rater.secret)


def test_the_owner_s_mark_is_no_token(atlas, client_of):
    owner, guarded = client_of(atlas), client_of(atlas, Access(required=True))
    assert "can reach the diagnoses" in owner.get("/raters").text
    assert owner.get(link_of(atlas, "Ann")).is_success and owner.get("/raters").is_success
    guarded.cookies = owner.cookies
    assert guarded.get("/raters").status_code == 403


def test_bad_actions_and_steps_that_cannot_be_shown(atlas, client_of):
    client, link, store = client_of(atlas), link_of(atlas, "Ann"), store_beside(atlas)
    key = client.post(f"{link}/actions", json=[]).json()["round"]
    good = {"id": "a", "after": None, "kind": "rate", "round": key, "slot": 1, "score": 1}
    for fault in ({"score": 0}, {"score": None}, {"kind": "x"}, {"id": ""}):
        assert client.post(f"{link}/actions", json=[good | fault]).status_code == 400
    assert client.post(f"{link}/actions", json=[good] * 1000).status_code == 413
    state = client.post(f"{link}/actions", json=[good | {"slot": 10**30}, good]).json()
    assert (state["refused"], state["done"], len(state["history"])) == (1, 1, 1)
    with store.transaction(write=True) as db:
        db.execute("UPDATE cases SET digest = 'other tissue'")
    state = client.post(f"{link}/actions", json=[]).json()
    assert (state["done"], state["history"], state["latest"]) == (1, [], "a")
    assert key not in state["sets"]


def test_a_rater_is_blind(atlas, client_of):
    client, link = client_of(atlas, Access(required=True)), link_of(atlas, "Ann")
    state = client.post(f"{link}/next")
    base = f"{link}/rounds/{state.json()['round']}"
    videos = [client.get(f"{base}/{slot}/videos/0.mp4") for slot in range(4)]
    seen = [state, client.post(f"{link}/actions", json=[]), client.get(link), *videos]
    seen += [client.get(f"{base}/{slot}/mosaics/0.jpg") for slot in range(4)]
    assert {each.status_code for each in seen} == {200}
    assert len({(each.headers["etag"], each.headers["last-modified"]) for each in videos}) == 1
    assert client.get(f"{base}/0/videos/0.mp4", headers={"range": "bytes=0-9"}).status_code == 206
    assert client.get(base.replace(link, link_of(atlas, "Ben")) + "/0/mosaics/0.jpg").is_error
    index = Atlas.load(atlas).index
    shutil.rmtree(atlas / "mosaics")
    errors = [client.get(f"{base}/1/{end}") for end in ("mosaics/0.jpg", "videos/7.mp4")]
    assert [each.status_code for each in errors] == [400, 404]
    telling = ["secretcase", "secretfile", "secretpatient", "coarse", str(atlas), *index.names]
    telling += [case_key(case.id) for case in index.cases]
    for response in seen + errors:
        everything = response.content + repr(response.headers.raw).encode()
        assert not [word for word in telling if word.encode() in everything]


def test_undo_skip_and_bad_scores(atlas, client_of):
    client, link = client_of(atlas), link_of(atlas, "Ann")
    first, second = rate_round(client, link), client.post(f"{link}/next").json()
    assert (second["done"], second["last"]) == (3, [first, 3])
    for _ in range(2):
        assert client.delete(f"{link}/rounds/{first}/3").json() == {"done": 2, "last": [first, 2]}
    for end in ("3?score=0", "3?score=x", "0?score=1", f"{10**30}?score=1"):
        assert client.put(f"{link}/rounds/{first}/{end}").is_client_error
    back = client.post(f"{link}/next").json()
    assert [each["score"] for each in back["slots"]] == [None, 1, 1, None]
    client.delete(f"{link}/rounds/{first}")
    after = client.post(f"{link}/next").json()
    assert (after["done"], after["round"]) == (2, second["round"])


def test_17_raters_at_once_who_submit_twice(atlas, client_of):
    client, links = client_of(atlas), [link_of(atlas, f"rater {n}") for n in range(17)]
    with ThreadPoolExecutor(17) as pool:
        list(pool.map(lambda link: rate_round(client, link, times=2), links))
    raters = [rating.rater for rating in store_beside(atlas).ratings()]
    assert sorted(raters) == sorted([f"rater {n}" for n in range(17)] * 3)


def test_rounds_of_others_are_repeated_and_rating_ends(atlas, client_of, monkeypatch):
    monkeypatch.setattr(rounds, "REPEATED", 1)
    client, ann, store = client_of(atlas), link_of(atlas, "Ann"), store_beside(atlas)
    rate_round(client, ann)
    rate_round(client, link_of(atlas, "Ben"))
    pairs = [(rating.a, rating.b) for rating in store.ratings()]
    assert set(pairs[:3]) == set(pairs[3:])
    assert "Ann and Ben" in client_of(atlas).get("/raters").text
    while rate_round(client, ann):
        pass
    assert client.post(f"{ann}/next").json()["done"] == 8 * 7 // 2


def test_ratings_outlive_retraining(atlas, videos, client_of):
    client, link, store = client_of(atlas), link_of(atlas, "Ann"), store_beside(atlas)
    rate_round(client, link)
    ratings, begun = store.ratings(), client.post(f"{link}/next").json()["round"]
    gone = store.round(store.raters()[0], begun).cases[0].id
    cohort = Cohort.read(videos, DataSettings(ratings=str(store.path)))
    assert len(cohort.ratings) == 3
    rows = [row for row, case in enumerate(cohort.cases) if case.id != gone]
    Atlas.fit(Cohort.read(videos).subset(rows[::-1]), quick_settings()).save(atlas)
    assert client.post(f"{link}/next").json()["round"] not in (begun, None)
    assert store.ratings() == ratings


def test_the_store_stays_outside_the_atlas(atlas, capsys):
    assert main(["serve", str(atlas), "--ratings", str(atlas / "videos" / "r.sqlite")]) == 2
    assert "inside an atlas" in capsys.readouterr().err
