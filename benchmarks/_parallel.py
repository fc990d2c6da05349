"""Run the repeats of a simulation study on the local cores, an executor or a Dask cluster."""

from __future__ import annotations

import argparse
import multiprocessing
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def run_repeats(
    function: Callable[[Any], Any],
    arguments: Iterable[Any],
    executor: Any = None,
    workers: int | None = None,
) -> list[Any]:
    """``function`` of each argument, in order.

    Each argument carries its own seed, so the results do not depend on who computes them.
    """
    if executor is not None:
        futures = [executor.submit(function, argument) for argument in arguments]
        return [future.result() for future in futures]
    workers = workers or int(os.environ.get("FAIRBAYES_WORKERS", os.cpu_count() or 1))
    if workers == 1:
        return [function(argument) for argument in arguments]
    with ProcessPoolExecutor(workers, mp_context=multiprocessing.get_context("spawn")) as pool:
        return run_repeats(function, arguments, pool)


def add_executor_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scheduler", help="address of a Dask scheduler (default: local cores)")


def executor_from(arguments: argparse.Namespace) -> Any:
    """The Dask client that ``--scheduler`` names, or None for the local cores."""
    if arguments.scheduler is None:
        return None
    from distributed import Client

    return Client(arguments.scheduler)
