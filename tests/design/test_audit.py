import numpy as np
import pytest
from systems import icet_vectors, paper, small_pool

import ce_design as cd


def test_audit_names_gaps_and_their_fixes():
    pool = cd.enumerate_candidates(paper(), 5)
    have = [*pool[:4], pool[2].repeat((2, 1, 1))]
    designer = cd.TrainingSetDesigner(paper(), pool, prior=None)
    audit = designer.audit(have)
    assert (audit.tau, audit.rank, audit.duplicates, audit.redundant) == (np.inf, 4, {4: 2}, (4,))
    assert audit.n_to_halve_tau == 5 and 'pair A-A, radius 1.41 Å' in str(audit)
    fixes = sorted({index for gap in audit.gaps for index in gap.fixes})
    assert np.linalg.matrix_rank(icet_vectors(paper(), [*have, *pool[fixes]])) == 9


def test_audit_finds_an_unmeasured_orbit():
    pool = cd.enumerate_candidates(paper(), 6)
    blind = pool[np.abs(icet_vectors(paper(), pool)[:, 1]) < 1e-12]
    assert 'orbit 0 (singlet A)' in cd.TrainingSetDesigner(paper(), pool).audit(blind).unmeasured


def test_audit(cs):
    pool = small_pool(cs)
    have = pool[np.random.default_rng(0).permutation(len(pool))[: len(cs)]]
    designer = cd.TrainingSetDesigner(cs, pool, base_structures=have)
    audit = designer.audit()
    assert audit.tau == pytest.approx(designer.score())
    assert audit.rank == np.linalg.matrix_rank(icet_vectors(cs, have))
    assert designer.select(audit.n_to_halve_tau, effort=0.3, random_seed=0).tau <= audit.tau / 2
    assert np.isfinite(audit.to_dataframe()['tau']).all()
    kept = have[np.delete(range(len(have)), audit.redundant)]
    assert np.linalg.matrix_rank(icet_vectors(cs, kept)) == audit.rank
    assert cd.TrainingSetDesigner(cs, pool).score(kept) < 1.1 * audit.tau


def test_the_twin_of_a_failed_structure_is_needed():
    pool = cd.enumerate_candidates(paper(), 4)
    base = [pool[5], pool[0], pool[5].repeat((2, 1, 1)), pool[5].repeat((1, 2, 1))]
    audit = cd.TrainingSetDesigner(paper(), pool, base_structures=base, base_weights=[0, 1, 1, 1]).audit()
    assert (audit.n_structures, audit.duplicates, audit.redundant) == (3, {3: 2}, (3,))


def test_fixes_reach_the_pools_rank_over_several_passes(cs, monkeypatch):
    monkeypatch.setattr('ce_design.design.audit.LEAST_TRIED', 1)
    monkeypatch.setattr('ce_design.design.audit.TRIED_PER_DIRECTION', 0)
    pool = small_pool(cs)
    vectors = icet_vectors(cs, pool)
    for gap in cd.TrainingSetDesigner(cs, pool).audit(pool[:2]).gaps:
        own = vectors[:, gap.parameters]
        assert np.linalg.matrix_rank(own[[0, 1, *gap.fixes]], 1e-9) == np.linalg.matrix_rank(own, 1e-9)
        assert gap.closable == (np.linalg.matrix_rank(own, 1e-9) == len(gap.parameters))


def test_the_audit_gives_the_uncertainty_in_mev():
    pool = cd.enumerate_candidates(paper(), 4)
    audit = cd.TrainingSetDesigner(paper(), pool, sigma=0.002).audit(pool[:12])
    assert audit.error_mev == pytest.approx(2 * np.sqrt(audit.tau)) and 'meV per site' in str(audit)


def test_gaps_are_printed_only_where_the_prior_cannot_stand_in():
    pool = cd.enumerate_candidates(paper(), 4)
    designer = cd.TrainingSetDesigner(paper(), pool)
    few = designer.audit(pool[:4])
    assert few.gaps and 'gap' not in str(few) and 'the prior covers the rest' in str(few)
    one_composition = pool[np.isclose(icet_vectors(paper(), pool)[:, 1], 0)][:3]
    assert 'singlet A) is unmeasured' in str(designer.audit(one_composition))
