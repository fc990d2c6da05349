"""A table with every kind of column that a learner takes, and quick fits of it."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fairbayes as fb

NUMBERS = ["income", "debt"]


def applicants(n, seed):
    rng = np.random.default_rng(seed)
    male = rng.random(n) < 0.5
    table = pd.DataFrame(
        {
            "income": rng.normal(male, 1),
            "debt": rng.normal(size=n),
            "years": rng.integers(0, 9, n),
            "owner": rng.random(n) < 0.3,
            "job": pd.Categorical(
                rng.choice(["smith", "clerk", "011"], n), ["smith", "clerk", "011"]
            ),
            "town": pd.Series(rng.choice(["east", "west", None], n), dtype=object),
            "savings": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
            "sex": np.where(male, "m", "f"),
            "race": rng.choice(["a", "b"], n),
        }
    )
    table["band"] = pd.cut(table["years"], [-1, 2, 5, 9])
    score = table.income * (1 + table.owner) - table.debt + (table.job == "011") - 0.8
    score += 1.5 * table.town.isna() + (table.years > 5) - 0.8
    return table.assign(repaid=1 * (score + rng.logistic(size=n) > 0))


TRAIN, NEW = applicants(400, 0), applicants(300, 1)


def fit_on(estimator, columns=NUMBERS, groups="sex", X=None, y=TRAIN.repaid, **options):
    settings = {"draws": 300, "cores": 1, "random_state": 0, **options}
    classifier = fb.FairGibbsClassifier(estimator=estimator, **settings)
    X = TRAIN[columns] if X is None else X
    return classifier.fit(X, y, sensitive_features=TRAIN[groups]).fit_


def encoded(*labels):
    """A linear model that refuses a missing income, and a level that it has not seen."""
    steps = (OneHotEncoder(), list(labels)), (SimpleImputer(), ["savings"])
    return make_pipeline(
        make_column_transformer(*steps, remainder="passthrough"), LogisticRegression()
    )
