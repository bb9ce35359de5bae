import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pcle_torch.evaluation.splits import stratified_parts


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(-1, 3)), min_size=2), st.integers(2, 6))
def test_patients_stay_whole_and_no_part_is_empty(cases, parts):
    patients = np.unique([patient for patient, _ in cases], return_inverse=True)[1]
    parts = min(parts, patients.max() + 1)
    if parts >= 2:
        part = stratified_parts(patients, np.array([label for _, label in cases]), parts, [0, 0])
        assert set(part) == set(range(parts))
        assert all(len(set(part[patients == patient])) == 1 for patient in patients)


def test_classes_are_spread_and_repeats_differ():
    patients = np.arange(60) // 2
    labels = (patients < 10).astype(int)
    repeats = [stratified_parts(patients, labels, 5, [0, repeat]) for repeat in range(4)]
    for part in repeats:
        assert np.bincount(part, labels).tolist() == [4] * 5
    assert len({(part[:, None] == part).tobytes() for part in repeats}) == 4
