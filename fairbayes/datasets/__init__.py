"""Data that ships with the package. Nothing is downloaded."""

from __future__ import annotations

from importlib.resources import files

import pandas as pd

__all__ = ["load_adult"]

_ADULT_COLUMNS = (
    "age",
    "workclass",
    "fnlwgt",
    "education",
    "education_num",
    "marital_status",
    "occupation",
    "relationship",
    "race",
    "sex",
    "capital_gain",
    "capital_loss",
    "hours_per_week",
    "native_country",
    "income",
)


def load_adult() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The Adult (Census Income) table, in UCI's training and test split.

    Returns
    -------
    train, test : pandas.DataFrame
        32,561 and 16,281 rows. The columns have UCI's names, with ``_`` for ``-``. ``income`` is
        ``">50K"`` or ``"<=50K"``, and UCI's ``?`` is the level ``"Unknown"``.

    Notes
    -----
    By Barry Becker and Ronny Kohavi (1996), UCI Machine Learning Repository, CC BY 4.0.

    Examples
    --------
    >>> train, test = load_adult()
    >>> train.shape, test.shape
    ((32561, 15), (16281, 15))
    """
    return _read_adult("adult.data.gz", skip=0), _read_adult("adult.test.gz", skip=1)


def _read_adult(name: str, *, skip: int) -> pd.DataFrame:
    with (files(__name__) / name).open("rb") as stream:
        table = pd.read_csv(
            stream,
            compression="gzip",
            names=list(_ADULT_COLUMNS),
            skiprows=skip,
            skipinitialspace=True,
        )
    table["income"] = table["income"].str.removesuffix(".")
    for column in ("workclass", "occupation", "native_country"):
        table[column] = table[column].replace("?", "Unknown")
    return table
