import json
import pickle

import numpy as np
import pytest
from ase.build import add_adsorbate, bulk, fcc111
from ase.constraints import FixAtoms
from ase.spacegroup import crystal
from icet import ClusterExpansion, ClusterSpace, StructureContainer
from mchammer.calculators import ClusterExpansionCalculator
from mchammer.ensembles import CanonicalEnsemble
from systems import icet_vectors

import ce_design as cd
from ce_design.adapters import cluster_tables
from ce_design.adapters.cluster_spaces import inherit_description, with_cutoffs
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.icet_files import cluster_space_from_dict, cluster_space_to_dict, holds_structures
from ce_design.lattice.equivalence import structure_ids

ROCKSALT = bulk('LiO', 'rocksalt', a=4.2)


def covered_slab(molecule='CO'):
    slab = fcc111('Ni', (1, 1, 2), a=3.52, vacuum=8)
    add_adsorbate(slab, 'O', 1.3, 'fcc')
    slab.set_initial_magnetic_moments([0.6, 0.7, 0])
    slab.constraints = [FixAtoms([0])]
    return cd.build_cluster_space(slab, [5.1], [['Ni'], ['Ni'], [molecule, 'X']])


def ids(cs):
    return structure_ids(cd.enumerate_candidates(cs, 3))


def through_dict(cs):
    return cluster_space_from_dict(json.loads(json.dumps(cluster_space_to_dict(cs))))


def through_file(write, path):
    write(str(path))
    return cd.read_cluster_space(path)


def expansion(cs):
    return ClusterExpansion(cs, np.linspace(0.1, 0.2, len(cs)))


def pruned(cs):
    cs.merge_orbits({1: [2]}, ignore_permutations=True)
    cs.prune_orbit_list([2])
    return through_dict(cs.copy())


@pytest.mark.parametrize(
    'travel',
    [
        lambda cs, path: cs.copy().copy(),
        lambda cs, path: pruned(cs),
        lambda cs, path: with_cutoffs(cs, [3.0, 0.0]),
        lambda cs, path: through_dict(with_cutoffs(cs, [6.0, 0.0])),
        lambda cs, path: expansion(cs).get_cluster_space_copy(),
        lambda cs, path: through_file(cs.write, path),
        lambda cs, path: through_file(expansion(cs).write, path),
        lambda cs, path: through_file(StructureContainer(cs).write, path),
    ],
)
def test_the_description_travels(travel, tmp_path):
    cs = travel(covered_slab(), tmp_path / 'file')
    assert ids(cs) == ids(covered_slab())
    covered = max(cd.to_real_atoms(cs, cd.enumerate_candidates(cs, 1)), key=len)
    assert covered.get_chemical_symbols() == ['C', 'Ni', 'Ni', 'O']
    assert covered.get_initial_magnetic_moments().tolist() == [0, 0.6, 0.7, 0]
    assert covered.get_tags().tolist() == [0, 2, 1, 0] and covered.constraints[0].index.tolist() == [1]


def test_icet_reads_the_model_and_its_loss_of_the_labels_is_loud(tmp_path):
    cs, path = covered_slab(), str(tmp_path / 'model.ce')
    expansion(cs).write(path)
    model = ClusterExpansion.read(path)
    structure = cd.enumerate_candidates(cs, 2)[-1].repeat((4, 4, 1))
    ensemble = CanonicalEnsemble(structure, ClusterExpansionCalculator(structure, model), 500, random_seed=1)
    ensemble.run(20)
    assert model.predict(ensemble.structure) == pytest.approx(expansion(cs).predict(ensemble.structure))
    assert not holds_structures(path)
    with pytest.raises(ValueError, match='read_cluster_space'):
        cd.enumerate_candidates(model.get_cluster_space_copy(), 2)
    with pytest.raises(ValueError, match='holds no structures'):
        cd.read_structure_container(path)


def test_labels_change_no_cluster_vector():
    own = ClusterSpace(ROCKSALT, [4.3, 3.0], [['Li', 'Mn', 'Tc'], ['O']])
    own.prune_orbit_list([1])
    cs = cd.describe_cluster_space(own, {'Li': 'Li+', 'Mn': 'Mn3+', 'Tc': 'Mn4+', 'O': 'O2-'})
    structures = cd.enumerate_candidates(own, 2)
    assert np.allclose(cd.get_cluster_vectors(cs, structures), icet_vectors(own, structures))
    lattice = get_cluster_tables(cs).lattice
    assert lattice.charges == {'Li+': 1, 'Mn3+': 3, 'Mn4+': 4, 'O2-': -2}
    assert 'Mn2O2' in {real.get_chemical_formula() for real in cd.to_real_atoms(cs, structures)}
    assert '(Mn3+)(Mn4+)(O2-)2' in set(map(lattice.formula, structures))
    assert get_cluster_tables(own).lattice.species == ['Li', 'Mn', 'O', 'Tc']


def test_sublattices_keep_icets_letters():
    cs = cd.build_cluster_space(ROCKSALT, [3.0], [['Mn3+', 'Mn4+'], ['F', 'O']])
    lattice = get_cluster_tables(cs).lattice
    assert lattice.charges is None
    for ours, theirs in zip(lattice.sublattices, cs.get_sublattices(cs.primitive_structure), strict=True):
        assert (ours.name, list(ours.sites)) == (theirs.symbol, theirs.indices)


def test_other_molecules_have_other_ids():
    assert not set(ids(covered_slab('CO'))) & set(ids(covered_slab('NO')))
    assert inherit_description(covered_slab('CO'), covered_slab('NO')) is None


def test_a_stored_layered_crystal_stays_what_it_was_taken_for():
    parent = crystal('Na', [(0, 0, 0)], spacegroup=166, cellpar=[3.0, 3.0, 17.4, 90, 90, 120], primitive_cell=True)
    crossing, within = (ClusterSpace(parent, [cutoff], ['Na', 'K']) for cutoff in (7.0, 4.0))
    version_1 = {key: value for key, value in cluster_space_to_dict(crossing).items() if key != 'description'}
    old = cluster_space_from_dict(version_1)
    assert cluster_space_to_dict(old) == version_1
    assert ids(old) == ids(within) == ids(inherit_description(crossing, old)) == ids(with_cutoffs(within, [7.0]))
    assert ids(within) != ids(crossing) == ids(with_cutoffs(through_dict(crossing), [4.0]))


def test_a_plain_space_inherits_labels_and_site_settings():
    stored = covered_slab()
    plain = ClusterSpace(stored.primitive_structure, [3.0], stored.chemical_symbols)
    inherited = inherit_description(plain, stored)
    assert len(inherited) == len(plain) < len(stored)
    assert (
        cluster_space_to_dict(inherited)['description']['sites']
        == cluster_space_to_dict(stored)['description']['sites']
    )
    assert ids(inherited) == ids(stored)


def test_tables_and_domains_can_be_pickled():
    cs = covered_slab()
    assert pickle.loads(pickle.dumps(get_cluster_tables(cs))).lattice.species == ['CO', 'Ni', 'X']
    pool = cd.enumerate_candidates(cs, 2)
    assert pickle.loads(pickle.dumps(pool))[-1] == pool[-1]


def test_too_many_parameters_are_refused_on_every_path(monkeypatch):
    cs = ClusterSpace(bulk('Ag'), [7.0], ['Ag', 'Pd'])
    monkeypatch.setattr(cluster_tables, 'MAX_PARAMETERS', 5)
    for call in (
        cd.TrainingSetDesigner,
        cd.AllStructuresDomain,
        lambda cs: cd.fit_cluster_expansion(cs, [bulk('Ag')], [0]),
    ):
        with pytest.raises(ValueError, match='at most 5 are supported'):
            call(cs)


@pytest.mark.parametrize(
    ('species', 'cause'),
    [({'Fe': 'Fe2+'}, "no 'Fe'"), ({'Tc': 'Mn'}, 'label of its own'), ({'Tc': 'X'}, 'only X')],
)
def test_bad_descriptions(species, cause):
    with pytest.raises(ValueError, match=cause):
        cd.describe_cluster_space(ClusterSpace(ROCKSALT, [3.0], [['Mn', 'Tc'], ['O']]), species)


def test_one_label_has_one_meaning():
    with pytest.raises(ValueError, match='two different species'):
        cd.build_cluster_space(ROCKSALT, [3.0], [['Fe@2', 'Al'], ['Fe@-2']])


@pytest.mark.parametrize(
    ('fixed', 'space_group', 'n_structures'), [([0], 'P3m1 (156)', 8), ([1], 'P-3m1 (164)', 6), ([], 'P-3m1 (164)', 6)]
)
def test_the_fixed_side_of_a_slab_differs_from_the_free_side(tmp_path, fixed, space_group, n_structures):
    slab = fcc111('Au', (1, 1, 3), a=4.0, vacuum=8, periodic=True)
    slab.constraints = [FixAtoms(fixed)]
    built = cd.build_cluster_space(slab, [3.0], ['Au', 'Pd'])
    bottom, top = slab.repeat((2, 1, 1)), slab.repeat((2, 1, 1))
    bottom.symbols[0] = top.symbols[2] = 'Pd'
    for cs in (built, through_dict(built), through_file(built.write, tmp_path / 'cs'), with_cutoffs(built, [4.1])):
        assert cs.space_group == space_group
        assert len(cd.enumerate_candidates(cs, 1)) == n_structures
        vectors = icet_vectors(cs, [bottom, top])
        assert np.allclose(vectors, cd.get_cluster_vectors(cs, [bottom, top]))
        assert np.allclose(*vectors) == (n_structures == 6)
    top.rattle(0.05)
    assert np.allclose(cd.get_cluster_vectors(cs, top), vectors[1])


@pytest.mark.parametrize(('n_layers', 'n_fixed'), [(3, 2), (4, 1), (4, 2), (5, 2), (6, 3), (10, 5)])
def test_any_number_of_fixed_bottom_layers_makes_each_layer_its_own_class(n_layers, n_fixed):
    slab = fcc111('Au', (2, 1, n_layers), a=4.0, vacuum=8)
    slab.constraints = [FixAtoms(range(2 * n_fixed))]
    assert len(cd.get_site_classes(cd.build_cluster_space(slab, [3.0], ['Au', 'Pd']))) == n_layers


def test_a_periodicity_that_icet_drops_is_not_guessed_anew(tmp_path):
    layers = fcc111('Au', (1, 1, 2), a=4.0, vacuum=4, periodic=True)
    for periodicity in ('slab', 'bulk'):
        cd.build_cluster_space(layers, [3.0], ['Au', 'Pd'], periodicity=periodicity).write(str(tmp_path / periodicity))
        assert cd.summarize_parent(cd.read_cluster_space(tmp_path / periodicity)).periodicity == periodicity
    assert cd.summarize_parent(ClusterSpace.read(str(tmp_path / 'slab'))).periodicity == 'slab'
    with pytest.raises(ValueError, match='read_cluster_space'):
        cd.summarize_parent(ClusterSpace.read(str(tmp_path / 'bulk')))


@pytest.mark.parametrize('layer', [0, 3])
def test_a_result_with_other_vacuum_and_no_id_keeps_its_sides(layer):
    slab = fcc111('Au', (1, 1, 4), a=4.0, vacuum=8)
    slab.constraints = [FixAtoms([0, 1])]
    cs = cd.build_cluster_space(slab, [3.0], ['Au', 'Pd'])
    ideal = slab.repeat((2, 2, 1))
    ideal.symbols[layer] = 'Pd'
    ideal.pbc = True
    result = ideal.copy()
    result.rattle(0.05)
    result.center(vacuum=11, axis=2)
    result.translate([0.7, 0.3, 0])
    assert np.allclose(cd.get_cluster_vectors(cs, result), icet_vectors(cs, [ideal]))
