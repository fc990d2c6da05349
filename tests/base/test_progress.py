"""A slow step shows itself in a terminal, and nowhere else."""

import io
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._base import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def watch(monkeypatch):
    def watch(quiet_seconds=0.0, kind=Terminal):
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet_seconds)
        monkeypatch.setattr(sys, "stderr", stream := kind())
        return stream

    return watch


def wait_for(text, stream):
    for _ in range(3000):
        if text in stream.getvalue():
            return
        time.sleep(0.01)
    pytest.fail(f"{text!r} was never shown")


def work():
    with progress.show_if_slow("Working"):
        time.sleep(0.05)
        return list(progress.tracked(range(3), "Counting"))


def test_a_slow_step_shows_its_name_and_then_the_share_done(watch):
    stream = watch()
    with progress.show_if_slow("Working"), progress.show_if_slow("Inner"):
        wait_for("Working", stream)
        for number in progress.tracked(range(4), "Counting"):
            if number == 3:
                wait_for("Working (counting: 75%)", stream)
    assert "Inner" not in stream.getvalue()
    assert sys.stderr is stream


def test_a_quick_step_a_log_file_a_worker_and_a_hidden_bar_show_nothing(watch):
    streams = [watch(quiet_seconds=600)]
    assert work() == [0, 1, 2]
    streams.append(watch(kind=io.StringIO))
    work()
    streams.append(watch())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()
    with progress.Bar(False):
        work()
    assert [stream.getvalue() for stream in streams] == ["", "", ""]


def test_an_interrupt_leaves_no_timer_and_no_open_bar(watch):
    stream = watch(quiet_seconds=600)
    with pytest.raises(KeyboardInterrupt), progress.show_if_slow("Interrupted"):
        raise KeyboardInterrupt
    assert not any(isinstance(one, threading.Timer) for one in threading.enumerate())
    stream = watch()
    with progress.show_if_slow("Next"):
        wait_for("Next", stream)


def test_a_slow_function_of_the_users_is_waited_for_with_a_bar(watch):
    rng, stream, label = np.random.default_rng(0), watch(), "Reading the model's scores"
    x, slopes = rng.normal(size=200), 1 + 0.1 * rng.normal(size=(2, 400, 1))
    table = pd.DataFrame({"x": x, "y": x + rng.normal(size=200) > 0, "g": ["a", "b"] * 100})

    def scores(rows):
        wait_for(label, stream)
        return slopes * rows["x"].to_numpy()

    fit = fb.from_scores(scores, table, outcome="y", sensitive="g")
    label = "Predicting"
    np.testing.assert_array_equal(fit.predict(table), x > 0)
    assert label in stream.getvalue()
