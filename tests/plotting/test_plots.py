import matplotlib.pyplot as plt
import numpy as np
import pytest
from ase.build import bulk
from icet import ClusterExpansion, ClusterSpace
from systems import adsorbates, icet_vectors, paper, small_pool, sublattices

import ce_design as cd


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close('all')


def test_every_plot_draws_on_the_given_axes(cs):
    pool = small_pool(cs)
    designer = cd.TrainingSetDesigner(cs, pool)
    design = designer.select(20, random_seed=0)
    fit = cd.fit_cluster_expansion(cs, design.structures, np.random.default_rng(0).normal(size=20))
    plots = [
        (cd.plot_tau_vs_composition, designer, design.structures),
        (cd.plot_domain_matrix, designer.domain),
        (cd.plot_learning_curve, designer.learning_curve([5, 10], effort=0.1)),
        (cd.plot_history, design),
        (cd.plot_parity, fit),
        (cd.plot_hull, fit, pool),
    ]
    figure, axes = plt.subplots(2, 3)
    for (plot, *arguments), ax in zip(plots, axes.flat):
        assert plot(*arguments, ax=ax) is ax and ax.has_data()
    figure.canvas.draw()


def test_the_line_is_the_variance_of_random_alloys():
    pool = cd.enumerate_candidates(paper(), 4)
    fractions, taus = cd.plot_tau_vs_composition(cd.TrainingSetDesigner(paper(), prior=None), pool).lines[0].get_data()
    alloys = (1 - 2 * fractions[:, None]) ** [row['order'] for row in paper().as_list]
    vectors = icet_vectors(paper(), pool)
    np.testing.assert_allclose(taus, np.sum(alloys @ np.linalg.inv(vectors.T @ vectors) * alloys, axis=1))


def test_triangles_sublattices_and_many_species():
    designer = cd.TrainingSetDesigner(sublattices(), base_structures=small_pool(sublattices()))
    ax = cd.plot_tau_vs_composition(designer, sublattice='B', concentrations={'A': {'Ag': 1}})
    assert [text.get_text() for text in ax.texts] == ['Ag', 'Au', 'Pd']
    cs = ClusterSpace(bulk('Ag', a=4.0), [3.0], ['Ag', 'Au', 'Cu', 'Pd'])
    assert len(cd.plot_tau_vs_composition(cd.TrainingSetDesigner(cs), small_pool(cs)).lines) == 4


def test_the_hull_of_a_plain_cluster_expansion():
    model, pool = ClusterExpansion(paper(), np.eye(9)[2] * 0.1), cd.enumerate_candidates(paper(), 4)
    fractions, energies = cd.plot_hull(model, pool).lines[-1].get_data()
    # With nearest-neighbour pairs alone, the best order has the correlation −1/3, and the pure metals +1.
    assert energies[fractions == 0.5].min() == pytest.approx(-100 * 4 / 3)


def test_plots_per_atom_and_in_other_units():
    cs, pool = adsorbates(), small_pool(adsorbates())
    values = np.random.default_rng(0).normal(size=len(pool))
    volumes = cd.fit_cluster_expansion(cs, pool, values, quantity=cd.Quantity('volume', 'Å³', 'atom'))
    ax = cd.plot_parity(volumes, per='atom')
    assert ax.get_xlabel() == 'Calculated volume (Å³ per atom)'
    np.testing.assert_allclose(ax.lines[0].get_xdata().astype(float), values)
    with pytest.raises(ValueError, match='needs a fit of energies'):
        cd.plot_hull(volumes)
    energies = cd.fit_cluster_expansion(cs, pool, values, per='atom')
    np.testing.assert_allclose(cd.get_hull(energies, per='atom')['value'], values)
    assert cd.plot_hull(energies, per='formula').get_ylabel().endswith('(meV per formula unit)')
