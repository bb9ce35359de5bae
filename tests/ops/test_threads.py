"""Sharing torch's threads leaves no thread, and no later one, with fewer."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from pcle_torch.threads import in_threads, sharing_threads


@pytest.fixture(autouse=True)
def four_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(before)


def in_a_new_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def sharing():
    with sharing_threads(2):
        yield torch.get_num_threads()


def counts():
    return torch.get_num_threads(), in_a_new_thread(torch.get_num_threads)


def test_threads_that_share_at_once_each_get_their_own_count_back():
    first, second = sharing(), sharing()
    with ThreadPoolExecutor(1) as other:
        assert next(first) == other.submit(next, second).result() == 2
        first.close()
        other.submit(second.close).result()
        assert other.submit(counts).result() == counts() == (4, 4)


def test_shares_that_overlap_in_one_thread_end_in_any_order():
    first, second = sharing(), sharing()
    assert next(first) == next(second) == 2
    first.close()
    second.close()
    assert counts() == (4, 4)


def test_a_share_that_another_thread_closes_is_not_lost():
    for _ in range(3):
        abandoned = sharing()
        assert next(abandoned) == 2
        in_a_new_thread(abandoned.close)
    assert list(sharing()) == [2]
    assert counts() == (4, 4)


def test_workers_share_the_threads_and_a_newcomer_has_all():
    assert list(in_threads(lambda _: torch.get_num_threads(), range(2))) == [2, 2]
    results = in_threads(lambda _: torch.get_num_threads(), range(4))
    assert [next(results) for _ in range(4)] == [1] * 4
    assert counts() == (4, 4)  # before the pool has closed
