"""Threads that run kernels, and that stop when the user presses Ctrl-C."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from fairbayes._base.blas import one_blas_thread
from fairbayes._base.executors import count_cores
from fairbayes._base.progress import Bar
from fairbayes._kernels import scratch as places
from fairbayes._kernels.compiling import watch_compiling
from fairbayes._kernels.density import VALUE, evaluate_states
from fairbayes._kernels.moves import MENU, Ladder
from fairbayes._kernels.packed import Packed
from fairbayes._kernels.tempering import advance
from fairbayes._sampling.problem import Problem

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_HOOK_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_int64)
_HOOK_LOCK = threading.Lock()  # compiled PyTensor functions are not safe across threads
COMPILING = "Compiling the sampler, which later runs will reuse"
LANES = 4  # the pilot always splits its work this way, so that `cores` cannot change a result


class Worker:
    """One thread's access to the kernels of a problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.scratch = problem.make_scratch()
        self._error: BaseException | None = None
        self._packed: dict[type, Packed] = {}

    def evaluate(self, z: np.ndarray) -> np.ndarray:
        """States for points of the chart: each row is z, ln base, energy."""
        states = np.zeros((len(z), z.shape[1] + 2))
        states[:, :-2] = z
        self._call(evaluate_states, states, self.scratch)
        return states

    def advance(
        self,
        ladder: Ladder,
        states: np.ndarray,
        rng: np.random.Generator,
        sweeps: int,
        draws: int = 1,
        kept: int = 1,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move ``states`` in place. Returns the last ``kept`` rungs' draws, and a tally."""
        out = np.empty((len(states), draws, kept, states.shape[2]))
        tally = np.zeros((len(ladder.rates), len(MENU), 4))
        self._call(advance, ladder, states, sweeps, rng, self.scratch, tally, out)
        return out, tally

    @property
    def done(self) -> int:
        return int(self.scratch.status[places.DONE])

    @property
    def stopped(self) -> bool:
        return bool(self.scratch.status[places.STOP])

    def stop(self) -> None:
        self.scratch.status[places.STOP] = 2

    def _pack(self, value: NamedTuple) -> Packed:
        """The last of each kind is kept, since a caller may take one short step at a time."""
        last = self._packed.get(type(value))
        if last is None or last.value is not value:
            last = self._packed[type(value)] = Packed(value)
        return last

    def _call(self, kernel: Callable[..., None], *given: Any) -> None:
        given = self.problem.density, self.problem.warp if self.problem.is_warped else None, *given
        arguments = [
            self._pack(cast(NamedTuple, one)) if isinstance(one, tuple) else one for one in given
        ]
        if not self.problem.density.hook_cost:
            kernel(*arguments)
            return
        hook = _HOOK_TYPE(self._answer)
        self.scratch.status[places.HOOK] = ctypes.cast(hook, ctypes.c_void_p).value
        with np.errstate(all="ignore"):  # a far-flung proposal may overflow; it is rejected
            kernel(*arguments)
        if self._error is not None:
            raise self._error
        if (
            self.scratch.status[places.STOP] == 1
            and threading.current_thread().name == "MainThread"
        ):
            raise KeyboardInterrupt  # it arrived in the hook, outside the try block

    def _answer(self, question: int) -> None:
        try:
            with _HOOK_LOCK:
                self._fill(question)
            self.scratch.message[places.ANSWERED] = 1.0
        except BaseException as error:  # it cannot cross compiled code
            self._error = error

    def _fill(self, question: int) -> None:
        message = self.scratch.message
        general, own = self.problem.general, self.problem.python_energy
        theta = self.scratch.theta[:-1] * message[places.RADIUS]
        common = slice(self.problem.common)
        if question == VALUE:
            log_base, energy = (0.0, 0.0) if general is None else general.value(theta[common])
            if own is not None and log_base > -np.inf:
                theta = theta if general is None else general.coefficients(theta)
                energy += own.value(own.rows.scores(theta))
            message[places.LOG_BASE], message[places.ENERGY] = log_base, energy
            return
        rate, width = message[places.RATE], message[places.ENERGY]
        gradient = self.scratch.hook_gradient
        gradient[:] = 0.0
        if general is not None:
            gradient[common] = general.gradient(theta[common], rate, width)
        if own is not None:
            gradient -= rate * own.slopes(own.rows.scores(theta), width) @ own.rows.X


def _count_threads(problem: Problem, cores: int) -> int:
    """How many threads keep ``cores`` cores busy, and no more cores than that."""
    if hook_cost := problem.density.hook_cost:
        # With a costly hook, threads would only queue for the interpreter.
        return 1 if hook_cost > problem.cost / 4 else cores
    # Spare threads let the system share chains out evenly, among cores of unequal speed too.
    return 2 * cores if 1 < cores == count_cores(None) else cores


class Threads(ExitStack):
    """Runs ``task(worker, item)`` for each item, while the calling thread stays responsive."""

    def __init__(self, problem: Problem, cores: int, bar: Bar | None = None) -> None:
        super().__init__()
        self.problem, self.cores, self.bar = problem, cores, bar or Bar(False)
        self.enter_context(
            watch_compiling(lambda on: self.bar.interject(COMPILING if on else None))
        )
        self.enter_context(one_blas_thread())
        count = _count_threads(problem, cores)
        self._pool = self.enter_context(ThreadPoolExecutor(count, "fairbayes"))
        self.workers: list[Worker] = []
        self.futures: list[Future[Any]] = []
        self.watch: Callable[[], None] = lambda: None

    def map(
        self, task: Callable[[Worker, _Item], _Result], items: Sequence[_Item]
    ) -> list[_Result]:
        self.workers, self.futures = [Worker(self.problem) for _ in items], []
        try:
            for worker, item in zip(self.workers, items, strict=True):
                self.futures.append(self._pool.submit(task, worker, item))
            while True:
                finished, pending = wait(self.futures, 0.1, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                self.watch()
                if not pending:
                    return [future.result() for future in self.futures]
        except BaseException:
            for worker in self.workers:
                worker.stop()
            wait(self.futures)
            raise

    def evaluate(self, z: np.ndarray) -> np.ndarray:
        return np.concatenate(self.map(Worker.evaluate, np.array_split(z, LANES)))

    def advance(
        self,
        ladder: Ladder,
        states: np.ndarray,
        rng: np.random.Generator,
        sweeps: int,
        draws: int = 1,
        kept: int = 1,
    ) -> tuple[np.ndarray, np.ndarray]:
        """As :meth:`Worker.advance`, with the replica sets shared out."""
        lanes = list(zip(np.array_split(states, LANES), rng.spawn(LANES), strict=True))
        results = self.map(
            lambda worker, lane: worker.advance(ladder, lane[0], lane[1], sweeps, draws, kept),
            lanes,
        )
        outs, tallies = zip(*results, strict=True)
        return np.concatenate(outs), np.sum(tallies, axis=0)
