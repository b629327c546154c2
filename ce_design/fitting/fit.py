"""Fit a cluster expansion with the prior that the design assumed."""

from collections.abc import Iterable

from icet import ClusterSpace
from numpy.typing import ArrayLike

from ce_design._support.parallel import one_thread
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import Structures
from ce_design.candidates.distances import MinDistance
from ce_design.fitting.fitted import Fit
from ce_design.fitting.learning import infer, learned_prior
from ce_design.fitting.priors import DecayPrior, PriorLike
from ce_design.fitting.surrogates.surrogate import Surrogate
from ce_design.fitting.surrogates.trust import add_surrogate
from ce_design.fitting.training import gather, warn_of_mix_up
from ce_design.fitting.units import Quantity
from ce_design.fitting.values import Result


def fit_cluster_expansion(
    cluster_space: ClusterSpace,
    structures: Structures | Iterable[Result],
    values: ArrayLike | str | None = None,
    *,
    prior: PriorLike = DecayPrior(),
    per: str | None = None,
    quantity: Quantity | None = None,
    weights: ArrayLike | None = None,
    learn_prior: bool = True,
    min_distance: MinDistance | None = None,
    surrogate: Surrogate | None = None,
) -> Fit:
    """Fit by Bayesian regression (Mueller and Ceder, 2010, Eq. 15), and learn σ and the prior from the data.

    Values that stray far from the rest get less weight, as :attr:`Fit.effective_weights` shows.

    Parameters
    ----------
    cluster_space
        The space to fit in, such as that of :func:`propose_cluster_space`.
    structures
        Ideal or relaxed structures, or what :func:`read_results` returns.
    values
        One number per structure, or the name of a StructureContainer's property or an ``info`` entry.
        Results bring their own.
    prior
        A :class:`DecayPrior`, alone or as the base of a :class:`CoupledPrior`, is a starting point. Other
        priors and matrices stay fixed, and ``None`` is least squares.
    per
        ``'site'``, ``'atom'``, ``'cell'`` or ``'intensive'``: how the values are normalised. By default, as
        ``quantity`` says.
    quantity
        What the given numbers measure; by default an energy in eV per site.
    weights
        The inverse noise variance of each structure, in units of 1/σ². Zero leaves a structure out.
    learn_prior
        ``False`` keeps any prior as it is and, without a surrogate, every weight.
    min_distance
        The least distances in Å, by pair of species, that the structures were made to keep. By default, the
        rule that they carry from their design or plainly show; ``{}`` for none.
    surrogate
        Cheap values that the data then only correct. The fit learns how far to trust them, and says so in
        :attr:`Fit.trust`.

    Returns
    -------
    Fit
        The model and its uncertainty.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> from ase.calculators.emt import EMT
    >>> from icet import ClusterSpace
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [6.0, 4.5], ['Ag', 'Pd'])
    >>> structures = cd.enumerate_candidates(cs, 4)
    >>> energies = [EMT().get_potential_energy(structure) for structure in structures]
    >>> fit = cd.fit_cluster_expansion(cs, structures, energies, per='cell')
    >>> fit.loo_error < 0.002
    True
    """
    tables = get_cluster_tables(cluster_space)
    data = gather(tables, structures, values, per=per, quantity=quantity, weights=weights, min_distance=min_distance)
    with one_thread():
        posterior = infer(cluster_space, prior, *data.scaled(data.vectors), learn_prior)
        warn_of_mix_up(data, posterior.regression)
        if surrogate is not None:
            posterior = add_surrogate(cluster_space, surrogate, data, prior, posterior, learn_prior)
        learned = learned_prior(cluster_space, prior, posterior.learned_steps)
    return Fit(cluster_space, data, learned, posterior, surrogate)
