from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from ase.build import bulk
from ase.neighborlist import neighbor_list
from icet import ClusterSpace
from systems import adsorbates, icet_vectors, slab, sublattices, ternary

import ce_design as cd


def smooth_part(cs, prior):
    """What ``smoothness`` adds to the covariance of the parameters."""
    held = np.array([row['order'] > 1 for row in cs.as_list])
    part = np.zeros((len(cs), len(cs)))
    for sign, own in ((1, prior), (-1, replace(prior, smoothness=0))):
        part[np.ix_(held, held)] += sign * np.linalg.inv(own.get_matrix(cs)[np.ix_(held, held)])
    return part


def count_bonds(cs, structure):
    """The number of pairs per site, by their distance and by the species and sublattice at each end."""
    ends = structure.numbers.copy()
    for index, sublattice in enumerate(cs.get_sublattices(structure)):
        ends[sublattice.indices] += 1000 * index
    first, second, distances = neighbor_list('ijd', structure, cs.cutoffs[0])
    bonds = pd.DataFrame({'a': ends[first], 'b': ends[second], 'd': distances.round(3)})
    return bonds.value_counts() / len(structure)


def test_the_closed_form_for_a_binary():
    cs = ClusterSpace(bulk('Ag', a=4.0), [11.0, 4.1], ['Ag', 'Pd'])
    pairs = [row for row in cs.as_list if row['order'] == 2]
    distances = np.array([row['radius'] for row in pairs]) / pairs[0]['radius']
    widths = 5 * 0.5 * np.array([row['multiplicity'] for row in pairs]) / 6 * distances**-2.0
    correlations = np.exp(-np.abs(np.log(distances[:, None] / distances)) / 0.35)
    part = smooth_part(cs, cd.DecayPrior(5, smoothness=0.5))
    own = slice(2, 2 + len(pairs))
    # Straight lines between the knots leave this much.
    np.testing.assert_allclose(part[own, own], np.outer(widths, widths) * correlations, rtol=0.09)
    assert np.abs(part).sum() == pytest.approx(np.abs(part[own, own]).sum())


@pytest.mark.parametrize('system', [ternary, sublattices, slab, adsorbates])
def test_the_smooth_part_is_a_pair_potential(system):
    """It knows only species and distances, whichever orbit a pair belongs to."""
    cs = system()
    structures = list(cd.sample_candidates(cs, 150, range(3, 8), random_seed=0))
    part = smooth_part(cs, cd.DecayPrior(smoothness=1))
    vectors = icet_vectors(cs, structures)
    energies = vectors @ part @ np.random.default_rng(0).normal(size=len(cs))
    counts = pd.DataFrame([count_bonds(cs, structure) for structure in structures]).fillna(0)
    singlets = vectors[:, [row['order'] < 2 for row in cs.as_list]]

    def left_over(columns):
        return np.std(energies - columns @ np.linalg.lstsq(columns, energies)[0])

    assert left_over(np.hstack([singlets, counts])) < 1e-7 * left_over(singlets)


def test_a_fit_finds_a_long_smooth_tail():
    cs = ClusterSpace(bulk('Ag', a=4.0), [12.0], ['Ag', 'Pd'])
    pool = cd.sample_candidates(cs, 150, range(4, 13), random_seed=0)
    tail = [row['multiplicity'] / row['radius'] ** 2 * 1e-3 if row['order'] == 2 else 0 for row in cs.as_list]
    values = icet_vectors(cs, pool) @ tail + np.random.default_rng(0).normal(0, 1e-5, len(pool))
    learned = cd.fit_cluster_expansion(cs, pool[:12], values[:12])
    rough = cd.fit_cluster_expansion(cs, pool[:12], values[:12], prior=cd.DecayPrior(smoothness=0))
    errors = [np.std(fit.predict(pool[12:])[0] - values[12:]) for fit in (learned, rough)]
    assert learned.prior.smoothness > 1 and errors[0] < 0.5 * errors[1]


def test_designs_assume_it_in_proposed_spaces_only():
    proposed = cd.propose_cluster_space(bulk('Ag', a=4.0), ['Ag', 'Pd'], max_parameters=30)
    given = ClusterSpace(bulk('Ag', a=4.0), proposed.cutoffs, ['Ag', 'Pd'])
    for cs, smoothness in ((proposed, 0.4), (given, 0)):
        np.testing.assert_array_equal(
            cd.DecayPrior().get_matrix(cs), cd.DecayPrior(smoothness=smoothness).get_matrix(cs)
        )


def test_a_negative_smoothness_is_refused():
    with pytest.raises(ValueError, match='smoothness'):
        cd.DecayPrior(smoothness=-1)
