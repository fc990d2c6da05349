"""The former names of out_of_memory.py."""

from fairbayes._model.out_of_memory import block_target, notes_on_sample
from fairbayes._model.out_of_memory import refuse_unless_smooth as refuse_on_dask

__all__ = ["block_target", "notes_on_sample", "refuse_on_dask"]
