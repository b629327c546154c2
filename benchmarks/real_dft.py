"""A campaign through real DFT: export, pw.x, import and fit, with a killed run and two that do not converge.

The cells are fcc Al-Si with up to three atoms, and the settings are far too coarse for science.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

from ase.build import bulk
from ase.units import Ry
from common import show
from icet import ClusterSpace

import ce_design as cd

PSEUDOPOTENTIALS = {'Al': 'Al.pz-vbc.UPF', 'Si': 'Si.pz-vbc.UPF'}
SETTINGS = {
    'calculation': 'vc-relax',
    'ecutwfc': 12,
    'occupations': 'smearing',
    'degauss': 0.05,
    'press_conv_thr': 5,
    'disk_io': 'none',
}
# What goes wrong in the first three runs, as a line for a section of the input.
MISHAPS = {
    'killed': None,
    'two electronic steps': ('&ELECTRONS', 'electron_maxstep = 2'),
    'one ionic step': ('&CONTROL', 'nstep = 1'),
}


def run_pw(program, folder, mishap=None):
    """Run pw.x in an exported folder."""
    [input_file] = folder.glob('*.pwi')
    text = input_file.read_text()
    if MISHAPS.get(mishap):
        section, line = MISHAPS[mishap]
        text = text.replace(section, f'{section}\n   {line}')
    (folder / 'pw.in').write_text(text)
    command = [program, '-in', 'pw.in']
    with (
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process,
        (folder / 'pw.out').open('w') as output,
    ):
        for line in process.stdout:
            output.write(line)
            # By now the output holds an energy, which must not count.
            if mishap == 'killed' and 'Total force' in line:
                process.kill()
                break


def last_energy(folder):
    """The last total energy in pw.out, in eV."""
    return float(re.findall(r'! +total energy += +(\S+)', (folder / 'pw.out').read_text())[-1]) * Ry


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('program', type=Path, help='the path of pw.x')
    parser.add_argument(
        'pseudopotentials', type=Path, help=f'the folder with {" and ".join(PSEUDOPOTENTIALS.values())}'
    )
    arguments = parser.parse_args()
    program = arguments.program.absolute()

    cluster_space = ClusterSpace(bulk('Al', a=4.05), [4.2], ['Al', 'Si'])
    design = cd.TrainingSetDesigner(cluster_space, cd.enumerate_candidates(cluster_space, 3)).select(8, random_seed=1)
    with tempfile.TemporaryDirectory() as scratch:
        runs = Path(scratch) / 'runs'
        design.write(Path(scratch) / 'campaign.db')
        campaign = cd.Campaign(Path(scratch) / 'campaign.db')
        folders = campaign.export(
            runs,
            'espresso-in',
            input_data=SETTINGS | {'pseudo_dir': str(arguments.pseudopotentials.resolve())},
            pseudopotentials=PSEUDOPOTENTIALS,
            kspacing=0.07,
        )

        mishaps = dict(zip(folders, MISHAPS))
        for folder in folders:
            run_pw(program, folder, mishaps.get(folder))
        print(campaign.add_results(runs))
        states = {state: campaign.status().ids(state) for state in ('planned', 'failed', 'done')}
        assert states['planned'] == [folders[0].name], states
        assert states['failed'] == [folder.name for folder in folders[1:3]], states

        for folder in mishaps:
            run_pw(program, folder)
        print('\nAfter running those three again:\n', campaign.add_results(runs), sep='')
        assert len(campaign.status().ids('done')) == len(folders)

        rows = [
            {
                'id': result.id,
                'atoms': len(result.structure),
                'recorded': result.value,
                'pw.out': last_energy(runs / result.id) / len(result.structure),
            }
            for result in cd.read_results(campaign.path)
        ]
        assert all(abs(row['recorded'] / row['pw.out'] - 1) < 1e-6 for row in rows), rows
        show('Energies in eV per site', rows)
        print(f'\n{campaign.fit()}\n\n{campaign.fit(key="volume")}')


if __name__ == '__main__':
    main()
