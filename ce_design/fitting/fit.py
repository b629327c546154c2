"""Fit a cluster expansion with the prior that the design assumed."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from icet import ClusterExpansion, ClusterSpace
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from ce_design._support.arrays import Array, read_only
from ce_design._support.checks import as_numbers, check_amounts, list_some
from ce_design._support.parallel import one_thread
from ce_design._support.reports import Report
from ce_design._support.seeds import Seed, resolve_seed
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.adapters.structures import Structures, put_on_lattice
from ce_design.compositions.hull import HullFinder, overall_fractions
from ce_design.fitting.priors import CoupledPrior, DecayPrior, PriorLike, decay_terms, name_prior, resolve_prior
from ce_design.fitting.values import Result, check_convention, evaluate_entries, per_site, structure_entries
from ce_design.lattice.equivalence import first_equivalents
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.evidence import PriorFamily, Regression
from ce_design.linear_model.hashing import hash_rows

# How far the logarithms of the strength and the order decay, and the radial decay, differ between systems.
EXPONENT_SPREAD = np.array([1.0, 0.5, 1.0])


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Report):
    """A fitted cluster expansion with its uncertainty. All values are per lattice site.

    Attributes
    ----------
    prior
        The prior with its learned strength and decay, ready for the next design.
    structures, values, weights, labels
        The training data, on the lattice.
    skipped
        Results that had no value, each with the reason.
    """

    cluster_space: ClusterSpace
    prior: PriorLike
    structures: StructurePool
    values: Array
    weights: Array
    labels: list[str]
    skipped: dict[str, str]
    _regression: Regression

    @cached_property
    def cluster_expansion(self) -> ClusterExpansion:
        """The icet model."""
        return ClusterExpansion(self.cluster_space, self.parameters.copy())

    @property
    def parameters(self) -> Array:
        """Multiplicity × ECI, in the order of the cluster vector."""
        return read_only(self._regression.parameters)

    @property
    def sigma(self) -> float:
        """The noise of a value of weight one, mostly truncation error; NaN with too few structures."""
        return self._regression.sigma

    @cached_property
    def loo_residuals(self) -> Array:
        """Each value less its prediction by a fit without it; NaN where the others cannot predict it."""
        unused = self.values - self.predict(self.structures)[0]
        roots = np.sqrt(self.weights)
        return read_only(np.divide(self._regression.loo_residuals, roots, out=unused, where=roots > 0))

    @property
    def loo_deviations(self) -> Array:
        """The standard deviation of each leave-one-out residual."""
        precisions = np.where(self.weights > 0, self.weights, 1) * np.maximum(1 - self._regression.leverages, 1e-12)
        return self._noise / np.sqrt(precisions)

    @property
    def loo_error(self) -> float:
        """The weighted RMS of the leave-one-out residuals."""
        known = np.isfinite(self.loo_residuals) & (self.weights > 0)
        return (
            float(np.sqrt(np.average(self.loo_residuals[known] ** 2, weights=self.weights[known])))
            if known.any()
            else np.nan
        )

    @cached_property
    def outliers(self) -> Array:
        """The indices of values that Gaussian noise would give in under one data set of twenty, worst first."""
        regression, n_spare = self._regression, self._regression.n_spare
        if n_spare < 3 or self.sigma < 1e-12:
            return read_only([], int)
        squares = np.nan_to_num(regression.loo_residuals * regression.residuals)
        scores = np.sqrt(squares * (n_spare - 1) / np.maximum(regression.misfit - squares, 1e-12 * regression.misfit))
        order = np.argsort(-scores)
        return read_only(order[scores[order] > stdtrit(n_spare - 1, 1 - 0.025 / len(scores))], int)

    def predict(self, structures: Structures, *, per: str = 'site') -> tuple[Array, Array]:
        """Return each structure's mean and standard deviation. The deviation includes the noise σ."""
        tables = get_cluster_tables(self.cluster_space)
        mapped = put_on_lattice(tables, structures)
        vectors = mapped.vectors(tables)
        scale = per_site(1.0, check_convention(per), mapped.pool.n_sites, mapped.pool.n_atoms)
        deviations = self._noise * np.sqrt(1 + self._regression.information.variances(vectors))
        return vectors @ self.parameters / scale, deviations / scale

    def hull(self, candidates: Structures = ()) -> pd.DataFrame:
        """The training structures, then the candidates, each with its ``height`` above their common hull.

        A candidate that is equivalent to a training structure takes its calculated value.
        """
        tables, known = get_cluster_tables(self.cluster_space), np.flatnonzero(self.weights)
        pool = StructurePool.join([self.structures[known], put_on_lattice(tables, candidates, 'candidates').pool])
        values, deviations = self.predict(pool)
        values[: len(known)], deviations[: len(known)] = self.values[known], 0
        firsts = first_equivalents(pool, hash_rows(tables.vectors(pool)))
        species, fractions = overall_fractions(pool)
        return pd.DataFrame(fractions, columns=species).assign(
            calculated=firsts < len(known),
            value=values[firsts],
            deviation=deviations[firsts],
            height=HullFinder(fractions).heights(values[firsts]),
        )

    def sample_parameters(self, n_samples: int, random_seed: Seed = None) -> Array:
        """Draws from the posterior, of shape (n_samples, p)."""
        rng = np.random.default_rng(resolve_seed(random_seed))
        whitener = self._regression.information.whitener
        return self.parameters + self._noise * rng.standard_normal((n_samples, whitener.shape[1])) @ whitener.T

    def to_dataframe(self) -> pd.DataFrame:
        """One row per structure, with its value, its leave-one-out residual and whether it is an outlier."""
        return pd.DataFrame({
            'label': self.labels,
            'formula': [structure.get_chemical_formula('metal') for structure in self.structures],
            'value': self.values,
            'weight': self.weights,
            'loo_residual': self.loo_residuals,
            'outlier': np.isin(np.arange(len(self.values)), self.outliers),
        })  # fmt: skip

    @property
    def _noise(self) -> float:
        """σ, widened for its own uncertainty as in Student's t."""
        n_spare = self._regression.n_spare
        return self.sigma * np.sqrt(n_spare / max(n_spare - 2, 0.5))

    def _facts(self) -> list[tuple[str, str]]:
        skipped = [f'{origin} ({problem})' for origin, problem in self.skipped.items()]
        return [
            ('structures', str(np.count_nonzero(self.weights))),
            ('parameters', str(len(self.parameters))),
            ('sigma', f'{1000 * self.sigma:.3g} meV per site'),
            ('leave-one-out error', f'{1000 * self.loo_error:.3g} meV per site'),
            ('prior', name_prior(self.prior)),
            ('outliers', str(len(self.outliers))),
            *([('without a value', f'{len(skipped)}: {list_some(skipped, 2)}')] if skipped else []),
        ]

    def _table(self) -> pd.DataFrame:
        return self.to_dataframe().iloc[self.outliers][['label', 'formula', 'value', 'loo_residual']]


def fit_cluster_expansion(
    cluster_space: ClusterSpace,
    structures: Structures | Iterable[Result],
    values: ArrayLike | str | None = None,
    *,
    prior: PriorLike = DecayPrior(),
    per: str = 'site',
    weights: ArrayLike | None = None,
    learn_prior: bool = True,
) -> Fit:
    """Fit by Bayesian regression (Eq. 15), and learn σ and the prior from the marginal likelihood.

    Parameters
    ----------
    structures
        Ideal or relaxed structures, or what :func:`read_results` returns.
    values
        One number per structure, or the name of a StructureContainer's property or an ``info`` entry.
        Results bring their own.
    prior
        A :class:`DecayPrior`, alone or as the base of a :class:`CoupledPrior`, is a starting point. Other
        priors and matrices stay fixed, and ``None`` is least squares.
    per
        ``'site'``, ``'atom'`` or ``'cell'``: how the values are normalised.
    weights
        The inverse noise variance of each structure, in units of 1/σ². Zero leaves a structure out.
    learn_prior
        ``False`` keeps any prior as it is.
    """
    tables = get_cluster_tables(cluster_space)
    if isinstance(values, str):
        entries = list(structure_entries(structures, 'the given structures'))
        structures, values = evaluate_entries(entries, values, per), None
    skipped: dict[str, str] = {}
    if values is None:
        results: list[Any] = list(structures)
        if not all(
            isinstance(result, Result) and (result.structure is not None or result.problem) for result in results
        ):
            raise ValueError('values is missing; give one number per structure, or results that hold structures.')
        skipped = {result.origin: result.problem for result in results if result.problem}
        weights = check_amounts(weights, len(results), 'weights')[[not result.problem for result in results]]
        results = [result for result in results if not result.problem]
        labels = [result.origin for result in results]
        mapped = put_on_lattice(tables, [result.structure for result in results], labels=labels)
        sizes = zip(results, mapped.pool.n_sites, mapped.pool.n_atoms)
        numbers = np.array([per_site(result.value, result.per, *size) for result, *size in sizes])
    else:
        mapped = put_on_lattice(tables, structures)
        numbers = per_site(
            _check_values(values, len(mapped)), check_convention(per), mapped.pool.n_sites, mapped.pool.n_atoms
        )
        labels = [s.info.get('ce_id', str(k)) for k, s in enumerate(mapped.originals)] or list(
            map(str, range(len(mapped)))
        )
    weights = check_amounts(weights, len(mapped), 'weights')
    if not weights.any():
        raise ValueError('There is no structure with a value and a weight above zero; give at least one.')

    rows, targets = mapped.vectors(tables) * np.sqrt(weights)[:, None], numbers * np.sqrt(weights)
    with one_thread():
        if learn_prior:
            prior = _learn(cluster_space, tables, prior, rows[weights > 0], targets[weights > 0])
        precision = resolve_prior(cluster_space, prior)
        precision = np.zeros((len(tables), len(tables))) if precision is None else precision
        regression = Regression(rows, targets, precision)
        _warn_of_mix_up(regression, rows, targets, mapped.pool)
    return Fit(
        cluster_space.copy(), prior, mapped.pool, read_only(numbers), read_only(weights), labels, skipped, regression
    )


def _check_values(values: ArrayLike, length: int) -> Array:
    numbers = as_numbers(values, 'values')
    if numbers.shape != (length,):
        raise ValueError(f'values has shape {numbers.shape}, but there are {length} structures; give one value each.')
    if len(bad := np.flatnonzero(~np.isfinite(numbers))):
        raise ValueError(f'The values of structures {list_some(bad.tolist())} are NaN or infinite; leave those out.')
    return numbers


def _learn(
    cluster_space: ClusterSpace, tables: ClusterTables, prior: PriorLike, rows: Array, targets: Array
) -> PriorLike:
    decay = prior.base if isinstance(prior, CoupledPrior) else prior
    if not isinstance(prior, DecayPrior | CoupledPrior) or not isinstance(decay, DecayPrior):
        return prior
    learned = tables.orders > 1
    fixed = prior.get_matrix(cluster_space) - decay.get_matrix(cluster_space) * learned
    family = PriorFamily(fixed, learned, *decay_terms(tables), decay.exponents, EXPONENT_SPREAD)
    exponents = family.learn(rows, targets)
    # Four digits are more than the data tell, and print well.
    strength, order_decay, radial_decay = (float(f'{x:.4g}') for x in (*np.exp(exponents[:2]), max(exponents[2], 0)))
    decay = replace(decay, strength=strength, order_decay=order_decay, radial_decay=radial_decay)
    return replace(prior, base=decay) if isinstance(prior, CoupledPrior) else decay


def _warn_of_mix_up(regression: Regression, rows: Array, targets: Array, pool: StructurePool) -> None:
    """Values in another convention than the stated one fit far better once they are converted."""
    if regression.n_spare < 8 or pool.n_atoms.min() == 0:
        return
    whitened = rows @ regression.information.whitener
    misfit = np.linalg.norm(regression.residuals)
    for name, scale in (('totals of their cells', 1 / pool.n_sites), ('per atom', pool.n_atoms / pool.n_sites)):
        converted = targets * scale / np.exp(np.mean(np.log(scale)))
        if 5 * np.linalg.norm(converted - whitened @ (whitened.T @ converted)) < misfit - 1e-9 * np.linalg.norm(
            targets
        ):
            warnings.warn(f'The values fit far better if they are {name}; check `per`.', stacklevel=3)
            return
