import ase.io
import numpy as np
import pytest
import systems
from ase.build import bulk
from ase.calculators.emt import EMT
from icet import ClusterSpace

import ce_design as cd


def ideal_surrogate(cs, pool):
    return cd.Surrogate.from_calculator(cs, EMT(), pool, max_steps=0)


@pytest.mark.parametrize('system', ['ternary', 'sublattices', 'slab'])
def test_tau_has_one_more_wide_direction_along_the_surrogate(system, monkeypatch):
    # A surrogate's own fit discounts no value, so the reference fit below must not either.
    monkeypatch.setattr('ce_design.linear_model.bayes.strays.LEAST_SPARE', np.inf)
    cs = systems.SYSTEMS[system]()
    pool = cd.sample_candidates(cs, 40, [3, 4], random_seed=0)
    surrogate = ideal_surrogate(cs, pool)
    designer = cd.TrainingSetDesigner(cs, pool, surrogate=surrogate)
    design = designer.select(10, random_seed=0)

    is_free = np.array([row['order'] < 2 for row in cs.as_list])
    singlets = systems.icet_vectors(cs, surrogate.structures)[:, is_free]
    mixing = surrogate.values - singlets @ np.linalg.lstsq(singlets, surrogate.values)[0]
    u = cd.fit_cluster_expansion(cs, surrogate.structures, surrogate.values).parameters * ~is_free / mixing.std()
    precision = np.linalg.inv(np.linalg.inv(cd.DecayPrior().get_matrix(cs)) + 100 * np.outer(u, u))
    vectors = systems.icet_vectors(cs, design.structures)
    assert design.tau == pytest.approx(systems.plain_tau(vectors, designer.domain.matrix, precision), rel=1e-5)

    disguised = cd.Surrogate(cs, surrogate.structures, 7 - 1000 * surrogate.values)
    assert cd.TrainingSetDesigner(cs, pool, surrogate=disguised).score(design.structures) == pytest.approx(
        design.tau, rel=1e-3
    )


def test_what_relaxes_off_the_lattice_is_passed_over():
    # Every other close-packed plane is empty in some of these, and the rest then collapse.
    cs = ClusterSpace(bulk('Al', a=4.05), [4.1], ['Al', 'X'])
    pool = cd.enumerate_candidates(cs, 3)
    surrogate = cd.Surrogate.from_calculator(cs, EMT(), pool, fmax=0.05)
    table = surrogate.to_dataframe()
    off_lattice = set(table['id'][table['status'] == 'off the lattice'])
    assert len(off_lattice) == len(surrogate.off_lattice) > 0

    def ids(design):
        return {atoms.info['ce_id'] for atoms in cd.to_real_atoms(cs, design.structures)}

    n_left = len(pool) - len(off_lattice) - 1
    designer = cd.TrainingSetDesigner(cs, pool, surrogate=surrogate)
    assert ids(cd.TrainingSetDesigner(cs, pool).select(n_left, random_seed=0)) & off_lattice
    assert not ids(designer.select(n_left, random_seed=0)) & off_lattice
    assert not ids(designer.generate(2, [2, 3], random_seed=0)) & off_lattice
    assert ids(designer.select(1, required=surrogate.off_lattice[:1])) <= off_lattice


def test_generated_cells_and_a_target_in_mev():
    cs = systems.ternary()
    cell = bulk('Ag', a=4.0, cubic=True).repeat((2, 2, 1))
    surrogate = ideal_surrogate(cs, cd.sample_candidates(cs, 30, cell, random_seed=0))
    batch = cd.TrainingSetDesigner(cs, surrogate=surrogate).generate(8, cell, random_seed=0).structures
    surrogate = surrogate.extended(EMT(), batch)
    assert len(surrogate) == 38
    energies = [2 * EMT().get_potential_energy(structure) for structure in batch]
    fit = cd.fit_cluster_expansion(cs, batch, energies, per='cell', surrogate=surrogate)
    assert fit.trust.scale == pytest.approx(2, rel=0.02)

    designer = cd.TrainingSetDesigner(cs, base_structures=batch, prior=fit.prior, sigma=fit, surrogate=surrogate)
    claimed = np.sqrt(np.sum(fit.covariance * designer.domain.matrix))
    assert designer.sigma * np.sqrt(designer.score()) == pytest.approx(claimed, rel=1e-3)


def test_a_campaign_keeps_the_surrogate_and_exports_its_geometry(tmp_path):
    cs = systems.ternary()
    pool = cd.enumerate_candidates(cs, 2)[:5]
    surrogate = cd.Surrogate.from_calculator(cs, EMT(), pool)
    cd.TrainingSetDesigner(cs, pool, surrogate=surrogate).select(4, random_seed=0).write(tmp_path / 'campaign.db')
    values = surrogate.to_dataframe().set_index('id')['value']
    for folder in cd.Campaign(tmp_path / 'campaign.db').export(tmp_path / 'runs', 'vasp', from_surrogate=True):
        atoms = ase.io.read(folder / 'POSCAR')
        assert EMT().get_potential_energy(atoms) / len(atoms) == pytest.approx(values[folder.name], abs=1e-5)
