"""Ignoring warnings concerns one thread, and leaves no trace."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairbayes._base.warning_filters import ignore_warnings


def say(text):
    warnings.warn(text, stacklevel=1)


def test_only_the_matching_warnings_of_this_thread_are_ignored():
    with pytest.warns(UserWarning) as caught, ThreadPoolExecutor(1) as other:
        with ignore_warnings("noise"):
            say("noise here")
            say("signal here")
            other.submit(say, "noise there").result()
        say("noise later")
    assert [str(one.message) for one in caught] == ["signal here", "noise there", "noise later"]


def test_overlapping_threads_leave_the_filters_as_they_were():
    before = list(warnings.filters)
    first, second = ignore_warnings(), ignore_warnings()
    with ThreadPoolExecutor(1) as other:
        with pytest.raises(ZeroDivisionError), first:
            other.submit(second.__enter__).result()
            raise ZeroDivisionError
        other.submit(second.__exit__, None, None, None).result()
    assert warnings.filters == before
