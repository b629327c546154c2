from argparse import Namespace
from functools import cache

import pytest
from ase.build import bulk
from systems import paper

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.cli.filters import read_filters


@cache
def rocksalt():
    return cd.build_cluster_space(bulk('LiO', 'rocksalt', a=4.2), [3.0], [['Li+', 'Mn3+', 'Mn4+'], ['O2-', 'F-']])


def read(cs, stored=None, **options):
    arguments = Namespace(**{'range': None, 'charges': None, 'min_distance': None} | options)
    return read_filters(arguments, get_cluster_tables(cs).lattice, stored or {})


@pytest.mark.parametrize(
    ('text', 'pair'),
    [
        ('O2--O2-=3', ('O2-', 'O2-')),
        ('O2-=3', ('O2-', 'O2-')),
        ('f--mn+3=3', ('F-', 'Mn3+')),
        ('Mn4+-Mn3+=3', ('Mn4+', 'Mn3+')),
        ('Li+-F-=3', ('Li+', 'F-')),
    ],
)
def test_labels_with_dashes(text, pair):
    assert read(rocksalt(), min_distance=[text])['min_distance'] == {pair: 3}


def test_fractions_groups_and_commas():
    ranges = read(rocksalt(), range=['Mn3+=1/3:1/3, a:F-=0:1e-1'])['ranges']
    assert ranges == {'Mn3+': (1 / 3, 1 / 3), 'A': {'F-': (0, 0.1)}}


def test_options_replace_what_is_stored():
    stored = {'ranges': {'Pd': (0, 0.5)}, 'charges': {'Ag': 1, 'Pd': -1}}
    assert read(paper(), stored, charges=['none']) == {'ranges': stored['ranges'], 'charges': {}, 'min_distance': None}
    assert read(paper(), stored, charges=['ag=2', 'Pd=-1/2'])['charges'] == {'Ag': 2, 'Pd': -0.5}


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'min_distance': ['O-O=3']}, 'no pair of species; give one of F-, Li'),
        ({'range': ['Li+=1/0:1']}, 'write it as'),
        ({'range': ['Li+=0.5']}, 'write it as'),
        ({'range': ['Mn=0:1']}, r'no species.*Mn3\+, Mn4\+'),
    ],
)
def test_bad_text(options, message):
    with pytest.raises(ValueError, match=message):
        read(rocksalt(), **options)
