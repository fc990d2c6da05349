"""Work is shared among no more threads than BLAS may use."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import scipy.linalg  # noqa: F401 (it loads the libraries that are limited)
from threadpoolctl import threadpool_info, threadpool_limits

from fairbayes._base.blas import one_blas_thread, share_out
from fairbayes._base.executors import count_cores


def blas_threads():
    return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}


def runs_here():
    return set(share_out(lambda _: threading.get_ident(), range(4), "")) == {threading.get_ident()}


def test_a_limit_on_blas_or_on_cores_keeps_the_work_in_the_calling_thread():
    with threadpool_limits(1, "blas"), one_blas_thread(sharing=True):
        assert runs_here()
    with threadpool_limits(2, "blas"), one_blas_thread():
        assert runs_here()


@pytest.mark.skipif(count_cores(None) < 2 or not blas_threads(), reason="no threads to take")
def test_threads_are_taken_once_and_given_back_after_an_error():
    with threadpool_limits(2, "blas"):
        with one_blas_thread(sharing=True):
            assert not runs_here()
        assert share_out(lambda _: (runs_here(), blas_threads()), range(2), "") == [(True, {1})] * 2
        with pytest.raises(ZeroDivisionError):
            share_out(lambda number: 1 / number, range(2), "")
        assert blas_threads() == {2}


@pytest.fixture
def two_threads():
    """Set from a thread that ends, since threadpoolctl obeys only the one that set a limit."""

    def set_to(count):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(threadpool_limits, count, "blas").result()

    blas = [one for one in threadpool_info() if one["user_api"] == "blas"]
    if not blas or any(one.get("threading_layer") != "pthreads" for one in blas):
        pytest.skip("no limit that threads share")
    set_to(2)
    yield
    set_to(blas[0]["num_threads"])


@pytest.mark.parametrize("order", ["abab", "abba", "abcabc", "abcbac", "abacbc", "aabb"])
@pytest.mark.parametrize("error", [None, KeyboardInterrupt()])
def test_the_limit_lasts_until_the_last_thread_leaves(two_threads, order, error):
    ending = (None, None, None) if error is None else (type(error), error, None)
    with ExitStack() as stack:
        threads = {name: stack.enter_context(ThreadPoolExecutor(1)) for name in set(order)}
        inside = {}
        for name in order:
            if name in inside:
                threads[name].submit(inside.pop(name).__exit__, *ending).result()
            else:
                inside[name] = one_blas_thread()
                threads[name].submit(inside[name].__enter__).result()
            assert blas_threads() == ({1} if inside else {2})


@pytest.mark.parametrize("theirs", [1, 3])
def test_a_users_limit_that_ends_meanwhile_is_not_brought_back(two_threads, theirs):
    ours = one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        with threadpool_limits(theirs, "blas"):
            other.submit(ours.__enter__).result()
        other.submit(ours.__exit__, None, None, None).result()
    assert blas_threads() == {2}
