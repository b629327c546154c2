"""Named values, and totals that join mixing energies through references."""

import ase.db
import numpy as np
import pytest
from campaign.small_campaigns import calculated, mixing_energy, start, tagged, total_energy, totals
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from systems import icet_vectors, paper, ysz

import ce_design as cd


@pytest.fixture
def published(tmp_path):
    """A campaign of mixing energies with one structure twice, those structures, and some larger ones."""
    pool = cd.enumerate_candidates(paper(), 5)
    small = [*pool[pool.n_sites <= 4], pool[3].repeat((2, 1, 1))]
    structures = tagged(small, mixing_energy=lambda s: mixing_energy(paper(), s), lattice_parameter=lambda s: 4.0)
    structures[-1].info['mixing_energy'] += 1e-4
    campaign = cd.Campaign.create(tmp_path / 'campaign.db', paper())
    campaign.add_results(structures, key='mixing_energy', per='atom')
    return campaign, structures, list(pool[pool.n_sites == 5][:6])


def test_a_second_property_goes_to_the_same_rows(published):
    campaign, structures, _ = published
    before = campaign.fit().values
    campaign.add_results(structures, key='lattice_parameter', per='intensive')
    assert len(campaign.status().records) == len(structures)
    np.testing.assert_array_equal(campaign.fit().values, before)
    assert campaign.to_dataframe('lattice_parameter', per='cell')['lattice_parameter'].tolist() == [4.0] * len(before)
    with pytest.raises(ValueError, match='are extensive and in eV, but these are intensive'):
        campaign.add_results(structures, key='mixing_energy', per='intensive')


@pytest.mark.parametrize('references', ['given', 'calculated'])
def test_totals_extend_mixing_energies(published, references):
    campaign, structures, larger = published
    campaign.add_results(totals(paper(), larger))
    with pytest.raises(ValueError, match='end members.*`references`'):
        campaign.fit()
    assert len(campaign.fit('mixing_energy').skipped) == len(larger) == len(campaign.fit('energy').values)
    assert ase.db.connect(campaign.path).count('ce_value') == len(structures)
    if references == 'given':
        campaign.set_references({'Ag': -2.8, 'Pd2': -10.4})
    else:
        campaign.add_results(totals(paper(), structures[:2]))
    fit = campaign.fit()
    np.testing.assert_allclose(fit.values[len(structures) :], [mixing_energy(paper(), s) for s in larger], atol=1e-12)
    assert fit.sigma < 0.002


def test_wrong_references_do_not_reach_a_fit(published):
    campaign, _, larger = published
    campaign.add_results(totals(paper(), larger))
    with pytest.raises(ValueError, match='miss the recorded mixing_energy'):
        campaign.fit(references={'Ag': -2.0, 'Pd': -5.0})


def test_the_first_totals_are_judged_as_mixing_energies(published):
    campaign, _, larger = published
    campaign.set_references({'Ag': -2.8, 'Pd': -5.2})
    wrong = calculated(larger[0], total_energy(paper(), larger[0]) + 3.0)
    report = campaign.add_results([wrong, *totals(paper(), larger[1:])])
    assert (len(report.held), len(report.recorded)) == (1, 5)


def test_volumes_and_geometries_are_kept(tmp_path):
    campaign, design = start(tmp_path / 'campaign.db', paper())
    results = []
    for index, ideal in enumerate(design.structures):
        relaxed = ideal.repeat((2, 1, 1))
        relaxed.set_cell(relaxed.cell * (1 + 0.01 * index), scale_atoms=True)
        results.append(calculated(relaxed, -1.0))
    campaign.add_results(results)
    np.testing.assert_allclose(campaign.fit('volume').values, 16 * (1 + 0.01 * np.arange(6)) ** 3)
    last = campaign.status().records[-1]
    np.testing.assert_array_equal(last.relaxed.positions, results[-1].positions)
    assert abs(last.relaxation['dilation']) == pytest.approx(np.log(1.05))


def test_values_per_atom_and_formula_unit(tmp_path):
    campaign, design = start(tmp_path / 'campaign.db', ysz(), 4)
    campaign.add_results(dict.fromkeys(design.ids, -12.0), per='cell')
    cations = [s.symbols.count('Zr') + s.symbols.count('Y') for s in design.structures]
    atoms = [np.count_nonzero(s.numbers) for s in design.structures]
    np.testing.assert_allclose(campaign.to_dataframe(per='formula')['energy'], np.divide(-12, cations))
    np.testing.assert_allclose(campaign.to_dataframe(per='atom')['energy'], np.divide(-12, atoms))


def test_icet_gets_the_data(published):
    campaign, structures, _ = published
    vectors, targets = campaign.to_structure_container().get_fit_data(key='mixing_energy')
    np.testing.assert_allclose(vectors, icet_vectors(paper(), structures), atol=1e-12)
    np.testing.assert_allclose(targets, [s.info['mixing_energy'] for s in structures], rtol=1e-14)


def test_values_come_back_exactly(tmp_path):
    campaign, design = start(tmp_path / 'campaign.db', ysz(), 1)

    @settings(max_examples=10, suppress_health_check=list(HealthCheck))
    @given(st.floats(-1e6, 1e6), st.sampled_from(['cell', 'atom', 'site']))
    def check(number, per):
        name = f'energy_{len(campaign.status().properties)}'
        campaign.add_results({design.ids[0]: number}, key=name, per=per)
        stored = campaign.status().records[0].values[name]
        assert (stored.number, stored.quantity) == (number, cd.Quantity(name, 'eV', per))

    check()
