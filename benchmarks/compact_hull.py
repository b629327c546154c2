"""Whether the compact model keeps the calculated hull, and what that costs in held-out error."""

import numpy as np
import pandas as pd
from common import parse, rms, show
from datasets import PUBLISHED, load

import ce_design as cd
from ce_design.lattice.equivalence import structure_ids


def ids_on_hull(fit, model):
    """The calculated structures on the hull of a model or, for the fit itself, on the calculated hull."""
    heights = (fit.hull() if model is fit else cd.get_hull(model, fit.structures))['height']
    return set(structure_ids(fit.structures[np.flatnonzero(heights == 0)]))


def measure(data, cluster_space, seed):
    training, held_out = data.split(seed)
    fit = cd.fit_cluster_expansion(cluster_space, data.pool[training], data.values[training])
    calculated = ids_on_hull(fit, fit)
    row = {'ground states': len(calculated)}
    for name, model in (('plain', fit.compact(keep_hull=False)), ('kept', fit.compact())):
        predicted = cd.get_hull(model, data.pool[held_out])['predicted']
        modelled = ids_on_hull(fit, model)
        row[f'lost, {name}'] = len(calculated - modelled)
        row[f'invented, {name}'] = len(modelled - calculated)
        row[f'parameters, {name}'] = len(model)
        row[f'meV, {name}'] = 1000 * rms(predicted - data.values[held_out])
    if row['lost, kept'] or row['invented, kept']:
        print(f'{data.name}, split {seed}: {model.metadata["calculated_hull"]}')
    return row | {'ratio': row['meV, kept'] / row['meV, plain']}


def main():
    arguments = parse(__doc__, splits=3)
    rows = []
    for name in PUBLISHED:
        data = load(name, arguments.data)
        stated = data.cluster_space
        wide = cd.propose_cluster_space(stated.primitive_structure, stated.chemical_symbols)
        splits = pd.DataFrame([measure(data, wide, seed) for seed in range(arguments.splits)])
        rows.append({'set': name, **splits.mean(), 'worst ratio': splits['ratio'].max()})
    show('Means over splits, with proposed cutoffs', rows)


if __name__ == '__main__':
    main()
