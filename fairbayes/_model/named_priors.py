"""Priors by name, in the user's units: what each is for, and the prior of theta that they make."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fairbayes._base.messages import counted, listed
from fairbayes._design.design import Design
from fairbayes._design.terms import columns_by_term
from fairbayes._reporting.priors import by_coefficient, for_each
from fairbayes._sampling.scales import Tabulated
from fairbayes._sampling.target import Gaussian, GeneralPrior
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

_MOST_LISTED = 60


@dataclass(frozen=True, eq=False)
class _Stated:
    """A distribution as the user wrote it, and the common columns that it is for."""

    name: str
    columns: list[int]
    distribution: TensorVariable


@dataclass(frozen=True, eq=False)
class NamedPriors:
    """Those of some common coefficients, and of some scales by their effects' places."""

    design: Design
    common: list[_Stated]
    scales: dict[int, TensorVariable]

    @classmethod
    def of(cls, given: Mapping[str, TensorVariable], design: Design) -> NamedPriors:
        """One coefficient's own prior takes the place of its term's."""
        if not given:
            return cls(design, [], {})
        terms, names = columns_by_term(design), design.names[: design.n_common]
        places = {name: [j] for j, name in enumerate(names)} | terms
        effects = {name: k for k, e in enumerate(design.effects) for name in (e.name, e.scale_name)}
        found: dict[str | int, str] = {}
        for key in given:
            name = _matched(
                key, [*places, *effects], [*terms, *(e.scale_name for e in design.effects)]
            )
            if (earlier := found.setdefault(effects.get(name, name), key)) != key:
                raise ParameterError(
                    f"priors has {earlier!r} and {key!r}, which are one. Keep one."
                )
        single = {places[name][0] for name in found if isinstance(name, str) and name not in terms}
        common = []
        for name in (name for name in found if isinstance(name, str)):
            if own := [j for j in places[name] if name not in terms or j not in single]:
                common.append(_Stated(name, own, given[found[name]]))
        return cls(
            design, common, {k: given[key] for k, key in found.items() if isinstance(k, int)}
        )

    @property
    def columns(self) -> np.ndarray:
        """Marks the design's columns that have a prior here, or whose scale has."""
        mask = np.zeros(len(self.design.columns), dtype=bool)
        mask[[j for one in self.common for j in one.columns]] = True
        mask[self.design.n_common :] = np.isin(self.design.owners, list(self.scales))
        return mask

    def joined(
        self, prior: TensorVariable | None, otherwise: Gaussian | GeneralPrior
    ) -> Gaussian | GeneralPrior:
        """The common coefficients' prior, which is ``otherwise``, from ``prior``, for the others.

        A named prior is on a row of the design's transform times theta, and another on theta.
        """
        if not self.common:
            return otherwise
        import pymc as pm

        from fairbayes._pymc.prior import joint_prior, sized

        names, size = self.design.names, self.design.n_common
        parts = {}
        for one in self.common:
            own = [names[j] for j in one.columns]
            wanted = f"it is for {counted(len(own), 'coefficient')}: {listed(own)}"
            parts[one.name] = sized(one.distribution, len(own), f"priors[{one.name!r}]", wanted)
        named, others = [j for one in self.common for j in one.columns], ~self.columns[:size]
        if others.any() and isinstance(otherwise, Gaussian):
            mean, root = otherwise.mean[others], otherwise.root[others]
            parts["the others"] = pm.MvNormal.dist(mean, root @ root.T)
            if np.count_nonzero(root) == len(root):
                parts["the others"] = pm.Normal.dist(mean, np.abs(root.sum(axis=1)))
        elif others.any():
            if prior is None or prior.ndim:
                raise ParameterError(
                    "prior has an entry for each coefficient, and priors= gives some another. "
                    "Pass a scalar distribution as prior."
                )
            parts["the others"] = sized(prior, int(others.sum()), "prior", "")
        return joint_prior(
            parts, np.vstack([self.design.common.transform()[named], np.eye(size)[others]])
        )

    @property
    def tables(self) -> tuple[Tabulated | None, ...]:
        """For each group effect, its scale's prior, if that is given."""
        if not self.scales:
            return ()
        from fairbayes._pymc.prior import scale_prior

        return tuple(
            scale_prior(self.scales[k], unit, f"priors[{effect.scale_name!r}]")
            if k in self.scales
            else None
            for k, (effect, unit) in enumerate(
                zip(self.design.effects, self.design.effect_units, strict=True)
            )
        )

    @property
    def texts(self) -> dict[str, str]:
        """By the name of a coefficient or scale, its prior in words."""
        names, effects = self.design.names, self.design.effects
        found = {effects[k].scale_name: for_each(one, 1)[0] for k, one in self.scales.items()}
        for one in self.common:
            each = for_each(one.distribution, len(one.columns))
            found |= {names[j]: words for j, words in zip(one.columns, each, strict=True)}
        return found

    @property
    def words(self) -> str:
        names, effects = self.design.names, self.design.effects
        stated = [
            (one.name, one.distribution, [names[j] for j in one.columns]) for one in self.common
        ]
        stated += [
            (effects[k].scale_name, one, [effects[k].scale_name]) for k, one in self.scales.items()
        ]
        return "; ".join(f"{name} ~ {by_coefficient(one, own)}" for name, one, own in stated)


def _matched(key: str, names: list[str], shown: list[str]) -> str:
    """The name that ``key`` is, or differs from only by spaces and backticks."""

    def bare(text: str) -> str:
        return "".join(text.split()).replace("`", "")

    found = [key] if key in names else [name for name in names if bare(name) == bare(key)]
    if len(found) != 1:
        raise ParameterError(
            f"priors names {key!r}, which is no term of the formula. Its terms are "
            f"{listed(shown, _MOST_LISTED)}. A coefficient's own name serves too."
        )
    return found[0]
