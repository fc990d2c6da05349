"""Work is shared among no more threads than BLAS may use."""

import threading

import pytest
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
