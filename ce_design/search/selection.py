"""The search on a plain matrix, for users of other codes."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ce_design._support.arrays import Array, read_only
from ce_design._support.checks import as_numbers, check_amounts, check_indices, check_semidefinite
from ce_design._support.seeds import Seed
from ce_design.linear_model.tau import Objective
from ce_design.linear_model.tolerances import MAX_PARAMETERS
from ce_design.search.options import Request, search_options
from ce_design.search.problem import RowPool
from ce_design.search.selector import Selector
from ce_design.search.solver import RowSelection


def select_rows(
    matrix: ArrayLike,
    n_rows: int | None = None,
    *,
    domain: ArrayLike,
    prior: ArrayLike | None = None,
    base_rows: ArrayLike | None = None,
    required: Any = (),
    budget: float | None = None,
    cost: ArrayLike | None = None,
    target_tau: float | None = None,
    effort: float = 1.0,
    time_limit: float | None = None,
    n_jobs: int | None = None,
    random_seed: Seed = None,
) -> RowSelection:
    """Pick the rows of a matrix that minimise τ, for users of other cluster-expansion codes.

    Parameters
    ----------
    matrix
        One correlation vector per candidate, of shape (N, p). It is not copied.
    n_rows
        How many rows to pick. With a target, at most this many.
    domain
        D, of shape (p, p), such as ``matrix.T @ matrix / len(matrix)``.
    prior
        Λ, of shape (p, p). ``None`` is least squares.
    base_rows
        Rows that are already calculated, of shape (m, p).
    required
        Indices of rows that must be picked. They are part of the count and the budget.
    budget
        The most that the picks may cost, in the unit of ``cost``.
    cost
        One number per row; a budget needs it.
    target_tau
        Return the fewest rows that reach this τ or, given ``cost``, the cheapest.
    effort
        Scales the length of the search.
    time_limit
        Seconds. The search goes on until they are up or its chains agree, so the seed no longer fixes it.
    n_jobs
        The number of joblib workers for the chains. It does not change the picks.
    random_seed
        An integer or a NumPy generator. Without one, a seed is drawn and kept in the result.

    Returns
    -------
    RowSelection
        The indices of the rows, their τ and a lower bound on the τ of any other choice.

    Examples
    --------
    A straight line is best measured at its ends:

    >>> import numpy as np
    >>> import ce_design as cd
    >>> matrix = np.column_stack([np.ones(11), np.linspace(-1, 1, 11)])
    >>> found = cd.select_rows(matrix, 2, domain=np.eye(2), random_seed=0)
    >>> sorted(found.indices.tolist()), round(found.tau, 6)
    ([0, 10], 1.0)
    """
    options = search_options(random_seed, effort, time_limit, n_jobs)
    request = Request(n_rows, budget, target_tau, by_cost=cost is not None)
    rows = _check_rows(matrix, 'matrix')
    size = rows.shape[1]
    options = options.allow_for_set_up(*rows.shape)
    if budget is not None and cost is None:
        raise ValueError('A budget needs costs; give `cost`, with one number per row.')
    precision = None if prior is None else check_semidefinite(prior, size, 'prior')
    objective = Objective.create(check_semidefinite(domain, size, 'domain'), precision)
    if base_rows is not None:
        objective = objective.given(_check_rows(base_rows, 'base_rows', size))
    costs = check_amounts(cost, len(rows), 'cost')
    fixed = check_indices(required, len(rows), 'required')
    pool = RowPool(rows, np.delete(np.arange(len(rows)), fixed))
    found = Selector(objective, pool, costs[pool.available], rows[fixed], costs[fixed]).select(request, options)
    return replace(found, indices=read_only(np.concatenate([fixed, pool.available])[found.indices], int))


def _check_rows(values: ArrayLike, name: str, width: int | None = None) -> Array:
    is_real_array = isinstance(values, np.ndarray) and values.dtype.kind in 'fiu'
    rows = np.asarray(values) if is_real_array else as_numbers(values, name)
    if rows.ndim != 2 or not 0 < rows.shape[1] <= MAX_PARAMETERS or width not in (None, rows.shape[1]):
        columns = width or f'1 to {MAX_PARAMETERS}'
        raise ValueError(f'{name} has shape {rows.shape}; give one row per structure, with {columns} columns.')
    bad = np.flatnonzero(~np.isfinite(rows.sum(axis=1)))
    if len(bad):
        raise ValueError(f'Row {bad[0]} of {name} holds NaN or infinity; remove that row.')
    return rows
