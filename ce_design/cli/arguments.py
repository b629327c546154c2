"""The options of the command. This module imports nothing heavy."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from ce_design import __version__

EXAMPLE = """example:
  ce-design select --lattice fcc:4.09 --species Ag,Pd --cutoffs 8 5 --max-size 8 -n 30 -o batch.db
  ce-design export batch.db runs
  ce-design import batch.db runs
  ce-design fit batch.db -o model.ce
  ce-design select batch.db -n 20"""
SOURCE = 'a campaign database, or a file from ClusterSpace.write or StructureContainer.write'


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f'ce-design: error: {message}; see {self.prog} --help\n')


def build_parser() -> argparse.ArgumentParser:
    """The parser of all commands."""
    parser = _Parser(
        prog='ce-design',
        description='Choose the training structures of a cluster expansion.',
        epilog=EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument('--version', action='version', version=f'ce-design {__version__}')
    commands = parser.add_subparsers(dest='command', required=True, metavar='COMMAND')

    def add(name: str, text: str, *, needs_campaign: bool = False) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=text, description=f'{text[0].upper()}{text[1:]}.', allow_abbrev=False)
        if needs_campaign:
            command.add_argument('source', type=Path, metavar='CAMPAIGN', help='the campaign database')
        else:
            command.add_argument('source', type=Path, nargs='?', metavar='FILE', help=SOURCE)
        return command

    select = add('select', 'pick the best structures from candidates; a campaign gets them as its next round')
    _add_space(select)
    _add_candidates(select)
    _add_objective(select)
    amount = _add_search(select)
    amount.add_argument('--target-tau', type=float, metavar='TAU', help='pick as few as reach this tau')
    amount.add_argument(
        '--target-mev', type=float, metavar='MEV', help="the same in meV per site, from a campaign's fit"
    )

    generate = add('generate', 'design the occupations of large cells; a campaign gets them as its next round')
    _add_space(generate)
    cells = _add_filters(generate)
    cells.add_argument('--size', type=int, nargs='+', default=[], metavar='N', help='cell sizes, in primitive cells')
    cells.add_argument('--supercell', type=Path, nargs='+', default=[], metavar='FILE', help='cells to use')
    cells.add_argument('--reduce-cells', action='store_true', help='shrink structures that repeat within their cell')
    _add_objective(generate)
    _add_search(generate)

    audit = add('audit', 'judge a set of structures that you already have')
    _add_space(audit)
    _add_candidates(audit)
    _add_objective(audit)
    _add_outputs(audit, {'--plot': 'a picture of tau against composition'})

    fit = add('fit', 'fit a cluster expansion')
    _add_space(fit)
    values = _add_values(fit)
    values.add_argument('--data', type=Path, nargs='+', metavar='FILE', help='results, if not those of FILE')
    fit.add_argument('--prior', choices=['decay', 'ridge', 'none'], help='default: decay, learned from the data')
    _add_outputs(
        fit, {'-o --output': "icet's ClusterExpansion file", '--plot': 'a parity plot', '--hull': 'a hull plot'}
    )

    status = add('status', 'show what is done, planned and failed')
    status.add_argument('--all', action='store_true', help='list every structure')
    status.add_argument('--give-up', nargs='*', metavar='ID', help='mark these planned structures, or all, as failed')

    record = add('import', 'record results in a campaign; with a cluster space, start one', needs_campaign=True)
    record.add_argument(
        'data', type=Path, nargs='+', metavar='RESULTS', help='files, folders or a table of ids and values'
    )
    _add_space(record).add_argument('--cluster-space', type=Path, metavar='FILE', help="one of icet's files")
    _add_values(record).add_argument('--overwrite', action='store_true', help='replace values that differ')

    export = add('export', 'write one folder per planned structure, ready for DFT', needs_campaign=True)
    export.add_argument('folder', type=Path, metavar='FOLDER')
    export.add_argument('--format', default='vasp', help='an ASE format (default: vasp)')
    return parser


def _add_space(command: argparse.ArgumentParser) -> Any:
    group = command.add_argument_group('cluster space')
    parent = group.add_mutually_exclusive_group()
    parent.add_argument('--lattice', metavar='KIND:A[:C]', help='such as fcc:4.09, hcp:2.95:4.68 or rocksalt:4.2')
    parent.add_argument('--structure', type=Path, metavar='FILE', help='a parent cell that ASE reads')
    group.add_argument(
        '--species',
        nargs='+',
        action='extend',
        metavar='LIST',
        help='one list per sublattice, with X for vacancies: Zr,Y O,X. A list takes the sites that hold one of its '
        'species; Zr=Y,X or 0,2-3=Y,X names them by element or index. Other sites stay as they are.',
    )
    group.add_argument('--cutoffs', type=float, nargs='+', metavar='R', help='in angstrom, for pairs, triplets, ...')
    return group


def _add_filters(command: argparse.ArgumentParser) -> Any:
    group = command.add_argument_group('structures')
    many: dict[str, Any] = {'nargs': '+', 'action': 'extend'}
    group.add_argument('--range', **many, metavar='[A:]SPECIES=LOW:HIGH', help='site fractions, such as Pd=0:0.5')
    group.add_argument('--charges', **many, metavar='SPECIES=Q', help='keep structures neutral: Zr=4 Y=3 O=-2')
    group.add_argument('--min-distance', **many, metavar='SPECIES-SPECIES=R', help='in angstrom, such as O-O=3')
    return group


def _add_candidates(command: argparse.ArgumentParser) -> None:
    group = _add_filters(command).add_mutually_exclusive_group()
    group.add_argument('--max-size', type=int, metavar='N', help='enumerate candidates up to N primitive cells')
    group.add_argument('--candidates', type=Path, nargs='+', metavar='FILE', help='read the candidates instead')


def _add_objective(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group('what to predict')
    group.add_argument(
        '--base', '--data', type=Path, nargs='+', default=[], metavar='FILE', help='structures that you have'
    )
    group.add_argument(
        '--domain',
        choices=['default', 'uniform', 'ordered', 'all', 'isotropic', 'ground-states'],
        default='default',
        help='default: the candidates and some random alloys; ground-states needs a campaign with results',
    )
    group.add_argument('--prior', choices=['decay', 'ridge', 'none'], help='default: decay; none is least squares')


def _add_search(command: argparse.ArgumentParser) -> Any:
    group = command.add_argument_group('how much')
    group.add_argument('-n', '--n-structures', type=int, metavar='N', help='the number of structures')
    group.add_argument('--budget', type=float, help='the most that the batch may cost, in atoms cubed')
    search = command.add_argument_group('search')
    search.add_argument('--seed', type=int, help='repeat an earlier run')
    search.add_argument('--effort', type=float, default=1.0, help='scale the length of the search (default: 1)')
    search.add_argument('--no-hedge', action='store_true', help='minimise tau alone; do not discount extreme cells')
    search.add_argument('--time-limit', type=float, metavar='SECONDS')
    search.add_argument('--jobs', type=int, metavar='N', help='parallel workers')
    output = _add_outputs(command, {'-o --output': 'a .db starts a campaign; any format that ASE writes works'})
    output.add_argument('--format', help='an ASE format, if the name does not tell; vasp gives a folder per structure')
    return group


def _add_values(command: argparse.ArgumentParser) -> Any:
    group = command.add_argument_group('values')
    group.add_argument('--key', help='the key or column that holds the values (default: the total energy)')
    group.add_argument(
        '--per', choices=['cell', 'total', 'atom', 'site'], help='how the values of a key or table are normalised'
    )
    group.add_argument('--table', type=Path, metavar='FILE', help='a table with the values of the given structures')
    group.add_argument('--match', metavar='HOW', help="what the table's ids are: index (from 0), id (from 1), or a key")
    group.add_argument('--pattern', metavar='NAME', help='the output file in each folder, such as OUTCAR')
    return group


def _add_outputs(command: argparse.ArgumentParser, outputs: dict[str, str]) -> Any:
    group = command.add_argument_group('output')
    for flags, text in outputs.items():
        group.add_argument(*flags.split(), type=Path, metavar='FILE', help=text)
    group.add_argument('--force', action='store_true', help='overwrite existing files')
    return group
