"""The evidence of ``Fit.meet`` as a part of a saved fit's manifest, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, TypeVar

import msgspec
import pandas as pd
from msgspec import Meta

from fairbayes._audit.basis import Basis
from fairbayes._base.records import Count, Finite, Record, Share
from fairbayes._certify.certificate import with_attributes, with_strata
from fairbayes._certify.evidence import make_evidence
from fairbayes._fitted.projected import Choice
from fairbayes._storage.notions import SavedNotion, read_notion, write_notion
from fairbayes._storage.rows import SavedRows, read_rows, write_rows


class SavedClaim(Record, frozen=True):
    notion: str
    metric: str
    measure: str
    tolerance: Finite
    estimate: Finite
    bound: Finite
    high: str
    low: str
    by: str = ""
    stratum: str | None = None


class SavedGroupRate(Record, frozen=True):
    metric: str
    group: str
    n: Finite
    estimate: Finite
    by: str = ""
    stratum: str | None = None


class SavedEvidence(Record, frozen=True):
    notions: Annotated[list[SavedNotion], Meta(min_length=1)]
    claims: Annotated[list[SavedClaim], Meta(min_length=1)]
    rates: Annotated[list[SavedGroupRate], Meta(min_length=1)]
    risk: Finite
    weight: Finite
    weighted: bool
    delta: Share
    rule: str
    n_candidates: Count
    validation: SavedRows
    dropped: Count = 0
    remarks: tuple[str, ...] = ()
    clusters: Count = 0
    sampling_weights: bool = False
    unknown: Count = 0


_Row = TypeVar("_Row", SavedClaim, SavedGroupRate)


def _rows(table: pd.DataFrame, kind: type[_Row]) -> list[_Row]:
    return [kind(**row) for row in table.filter(kind.__struct_fields__).to_dict("records")]


def _table(rows: Sequence[_Row]) -> pd.DataFrame:
    table = pd.DataFrame(map(msgspec.structs.asdict, rows)).drop(columns=["by", "stratum"])
    table = with_attributes(table, [[row.by] if row.by else [] for row in rows])
    return with_strata(table, [row.stratum for row in rows])


def write_choice(choice: Choice) -> SavedEvidence:
    evidence = choice.evidence
    return SavedEvidence(
        notions=[write_notion(notion) for notion in evidence.notions],
        claims=_rows(evidence.table, SavedClaim),
        rates=_rows(evidence.rates, SavedGroupRate),
        risk=evidence.risk.estimate,
        weight=evidence.n,
        weighted=choice.weighted,
        delta=evidence.delta,
        rule=evidence.rule,
        n_candidates=evidence.n_candidates,
        validation=write_rows(choice.validation),
        dropped=choice.dropped,
        remarks=choice.remarks,
        clusters=(choice.basis and choice.basis.clusters) or 0,
        sampling_weights=bool(choice.basis and choice.basis.weighted),
        unknown=choice.unknown,
    )


def read_choice(saved: SavedEvidence, n_draws: int, learning_rate: float) -> Choice:
    basis = None
    if saved.clusters or saved.sampling_weights:
        basis = Basis(saved.clusters or None, weighted=saved.sampling_weights)
    evidence = make_evidence(
        table=_table(saved.claims),
        rates=_table(saved.rates),
        notions=[read_notion(one) for one in saved.notions],
        risk=saved.risk,
        n=saved.weight,
        delta=saved.delta,
        rule=saved.rule,
        n_candidates=saved.n_candidates,
        weighted=saved.weighted,
        n_draws=n_draws,
        learning_rate=learning_rate,
        dropped=saved.dropped,
        remarks=saved.remarks,
        basis=basis,
        unknown=saved.unknown,
    )
    validation = read_rows(saved.validation)
    return Choice(
        evidence, validation, saved.weighted, saved.dropped, saved.remarks, basis, saved.unknown
    )
