"""What the parts of a saved fit's manifest are declared with.

A part is a ``Record`` whose fields are its JSON keys, and whose types hold the checks of single
values. It is apart from the class that it stands for, so that renaming something in the code cannot
change the format. A new field with a default needs no migration: older files get the default.
"""

import sys
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Share = Annotated[float, Meta(gt=0, lt=1)]
Count = Annotated[int, Meta(ge=0)]
Name = Annotated[str, Meta(min_length=1)]
# Many readers of JSON would round a number of 64 bits.
Checksum = Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]
# A file's arrays, by "group/name".
Arrays = dict[str, np.ndarray]


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """A JSON object. A check across its fields goes in ``__post_init__``, with :func:`require`."""


def require(condition: object, complaint: str) -> None:
    """``complaint`` follows the words "the file is damaged:"."""
    if not condition:
        raise ValueError(complaint)
