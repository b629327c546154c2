"""Each code's verdicts, on outputs that hold only the lines that matter."""

import gzip
import math

import numpy as np
import pytest
from ase.units import Ry

import ce_design as cd


def read(folder, files, **options):
    for name, text in files.items():
        (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith('.gz') else text.encode())
    [result] = cd.read_results(folder, **options)
    return result


def check(result, state, expected):
    """``expected`` is the energy, or words of the cause."""
    assert result.state == state, result.problem
    if state == 'done':
        assert result.value == pytest.approx(expected, rel=1e-6)
    else:
        assert expected in result.problem
        assert np.isnan(result.value)


# Ionic steps as their electronic energies and the force on the second atom.
CONVERGED = [([-5.0, -7.0, -7.00001], 0.8), ([-7.1, -7.2, -7.20001], 0.01)]
FAR = [([-5.0, -7.0, -7.00001], 0.8), ([-7.1, -7.2, -7.20001], 0.5)]
STATIC = [([-5.0, -7.2, -7.20001], 0.8)]
SLOSHING = [([-5.0, -9.0, -7.2], 0.8)]
TAGS = {'NELM': 60, 'EDIFF': 1e-4, 'NSW': 99, 'IBRION': 2, 'EDIFFG': -0.02, 'ICHARG': 2}
SINGLE = {'NSW': 0, 'IBRION': -1}


def vasprun(steps, symbol='Cu', **tags):
    def energies(value):
        return f'<energy><i name="e_fr_energy"> {value} </i><i name="e_0_energy"> {value} </i></energy>'

    def structure(index, name=''):
        return (
            f'<structure {name}><crystal><varray name="basis"><v>3 0 0</v><v>0 3 0</v><v>0 0 3</v></varray></crystal>'
            f'<varray name="positions"><v>0 0 0</v><v>{0.45 + 0.05 * index} 0.5 0.5</v></varray></structure>'
        )

    parameters = ''.join(f'<i name="{name}"> {value:.8f}</i>' for name, value in (TAGS | tags).items())
    text = (
        '<modeling><kpoints><varray name="kpointlist"><v>0 0 0</v></varray>'
        f'<varray name="weights"><v>1</v></varray></kpoints>\n<parameters>{parameters}</parameters>\n'
        f'<atominfo><array name="atoms"><set><rc><c>Au</c></rc><rc><c>{symbol}</c></rc></set></array></atominfo>\n'
    ) + structure(0, 'name="initialpos"')
    for index, (loop, force) in enumerate(steps):
        text += '<calculation>' + ''.join(f'<scstep>{energies(value)}</scstep>' for value in loop) + structure(index)
        text += f'<varray name="forces"><v>0 0 0</v><v>{force} 0 0</v></varray>{energies(loop[-1])}</calculation>\n'
    return text + '</modeling>\n'


def outcar(steps, ending='reached required accuracy - stopping structural energy minimisation', **tags):
    text = ' POTCAR: PAW_PBE Au 01\n POTCAR: PAW_PBE Cu 01\n' * 2 + ' ions per type = 1 1\n Startparameter\n'
    text += ''.join(f'   {name} = {value:G};\n' for name, value in (TAGS | tags).items()) + '   ISPIN = 1\n'
    text += ' k-points NKPTS = 1 k-points in BZ NKDIM = 1 number of bands NBANDS= 8\n'
    text += ' k-points in reciprocal lattice and weights\n 0 0 0 1\n'
    for index, (loop, force) in enumerate(steps):
        for step, change in enumerate(np.diff([0, *loop])):
            text += f'--- Iteration {index + 1}({step + 1:4}) ---\n total energy-change (2. order) :{change:.7E}  (0)\n'
        text += (
            '--- aborting loop because EDIFF is reached ---\n direct lattice vectors\n 3 0 0\n 0 3 0\n 0 0 3\n'
            f' POSITION           TOTAL-FORCE\n ---\n 0 0 0 0 0 0\n {1.35 + 0.15 * index} 1.5 1.5 {force} 0 0\n'
            f'  FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)\n ---\n  free  energy   TOTEN  = {loop[-1]} eV\n\n'
            f'  energy  without entropy= {loop[-1]}  energy(sigma->0) = {loop[-1]}\n'
        )
    moments = ' magnetization (x)\n\n# of ion s p d tot\n-----\n    1  0.0 0.0 0.1  0.100\n    2  0.0 0.1 2.9  3.000\n'
    return f'{text} {ending}\n{moments}-----\ntot 0 0.1 3.0 3.1\n General timing and accounting informations\n'


@pytest.mark.parametrize('name', ['vasprun.xml', 'OUTCAR', 'both'])
@pytest.mark.parametrize(
    ('steps', 'tags', 'state', 'expected'),
    [
        (CONVERGED, {}, 'done', -7.20001),
        (STATIC, SINGLE, 'done', -7.20001),
        (STATIC, SINGLE | {'NELM': 3}, 'done', -7.20001),
        (SLOSHING, SINGLE | {'NELM': 3}, 'failed', 'after 3 steps (NELM = 3), with a last change of 1.8 eV'),
        ([([-5.0, -7.2, -7.201], 0)], SINGLE | {'NELM': 3}, 'failed', 'NELM = 3'),
        (SLOSHING, SINGLE, 'failed', 'electronic loop'),
        (SLOSHING + CONVERGED[1:], {'NELM': 3}, 'done', -7.20001),
        (FAR, {'NSW': 2}, 'failed', 'ran out of ionic steps (NSW = 2)'),
        (FAR, {}, 'failed', 'not converged'),
        (FAR, {'NSW': 2, 'EDIFFG': 0}, 'failed', 'a force of 0.5 eV/Å'),
        (FAR, {'IBRION': 11}, 'failed', 'a force of 0.5 eV/Å'),
        (CONVERGED, {'IBRION': 11}, 'done', -7.20001),
        (CONVERGED, {'NSW': 2, 'IBRION': 0}, 'failed', 'neither a relaxation'),
        (STATIC, SINGLE | {'ICHARG': 11}, 'failed', 'ICHARG = 11'),
    ],
)
def test_vasp(tmp_path, name, steps, tags, state, expected):
    ending = {} if state == 'done' else {'ending': ''}
    files = {'vasprun.xml': vasprun(steps, **tags), 'OUTCAR': outcar(steps, **ending, **tags)}
    check(read(tmp_path, files if name == 'both' else {name: files[name]}), state, expected)


def test_vasp_that_converges_in_its_last_allowed_step(tmp_path):
    files = {'vasprun.xml.gz': vasprun(CONVERGED, NSW=2), 'OUTCAR': outcar(CONVERGED, NSW=2)}
    result = read(tmp_path, files)
    check(result, 'done', -7.20001)
    np.testing.assert_array_equal(result.structure.calc.results['magmoms'], [0.1, 3.0])


def test_the_outcar_of_another_run_is_not_consulted(tmp_path):
    result = read(tmp_path, {'vasprun.xml': vasprun(FAR, NSW=2), 'OUTCAR': outcar([([-1.0, -1.0], 0)])})
    check(result, 'failed', 'NSW = 2')
    assert 'magmoms' not in result.structure.calc.results


@pytest.mark.parametrize('names', [['OUTCAR'], ['OUTCAR', 'vasprun.xml']])
def test_a_hard_stop_of_vasp_counts_even_after_a_small_change(tmp_path, names):
    steps = [([-5.0, -7.2, -7.205], 0)]
    stopped = outcar(steps, ending='', **SINGLE).replace('EDIFF is reached', 'hard stop was set')
    files = {'vasprun.xml': vasprun(steps, **SINGLE), 'OUTCAR': stopped}
    check(read(tmp_path, {name: files[name] for name in names}), 'failed', 'LABORT')


def test_a_vasp_crash_is_no_running_job(tmp_path):
    files = {'vasprun.xml': vasprun(FAR)[:-40], 'OUTCAR': '| ----> I REFUSE TO CONTINUE WITH THIS SICK JOB'}
    check(read(tmp_path, files), 'failed', 'error')


@pytest.mark.parametrize(('written', 'symbol'), [('X ', 'Xe'), ('r ', 'Zr')])
def test_symbols_that_vasp_cuts_short(tmp_path, written, symbol):
    assert list(read(tmp_path, {'vasprun.xml': vasprun(CONVERGED, written)}).structure.symbols) == ['Au', symbol]


def test_double_relaxations_of_vasp(tmp_path):
    first = {'vasprun.xml.relax1.gz': vasprun([([-1.0, -1.0], 0)] * 2)}
    check(read(tmp_path, first | {'vasprun.xml': vasprun(FAR)[:-40]}), 'pending', 'still running')
    (tmp_path / 'vasprun.xml').unlink()
    check(read(tmp_path, {'vasprun.xml.relax2.gz': vasprun(CONVERGED)}), 'done', -7.20001)


def test_the_users_fmax_replaces_the_ionic_verdict_only(tmp_path):
    out_of_steps = {'vasprun.xml': vasprun(FAR, NSW=2)}
    check(read(tmp_path, out_of_steps, fmax=0.6), 'done', -7.20001)
    check(read(tmp_path, out_of_steps, fmax=0.4), 'failed', 'above `fmax` (0.4)')
    check(read(tmp_path, {'vasprun.xml': vasprun(STATIC, **SINGLE)}, fmax=0.4), 'failed', 'a force of 0.8')
    check(read(tmp_path, {'vasprun.xml': vasprun(SLOSHING, **SINGLE)}, fmax=math.inf), 'failed', 'electronic')
    with pytest.raises(ValueError, match='`fmax` a number above zero'):
        read(tmp_path, {}, fmax=0)


def espresso(middle='', *, relax=False, accuracy='1.0E-09', closing='JOB DONE.'):
    return f"""
     Program PWSCF v.7.5 starts
     number of atoms/cell      = 1
     scf convergence threshold = 1.0E-06
     {'force convergence thresh. = 1.0E-03' if relax else ''}
     celldm(1)= 6.0
     crystal axes: (cart. coord. in units of alat)
               a(1) = ( 1.0 0.0 0.0 )
               a(2) = ( 0.0 1.0 0.0 )
               a(3) = ( 0.0 0.0 1.0 )
     site n.     atom                  positions (alat units)
         1           Al  tau(   1) = (   0.0000000   0.0000000   0.0000000  )
     Self-consistent Calculation
     atom   1 (R=0.3)  charge=  1.0  magn=  0.9000
     estimated scf accuracy    <  {accuracy} Ry
     atom   1 (R=0.3)  charge=  1.0  magn=  0.5000
!    total energy              =  -4.0 Ry
{middle}
   {closing}
"""


@pytest.mark.parametrize('name', ['espresso.pwo', 'espresso.pwo.gz', 'pw.out', 'scf.out', 'slurm-17.out', 'log'])
def test_espresso_under_any_name(tmp_path, name):
    result = read(tmp_path, {name: espresso(), 'job.out': 'Job started', 'pw.in': '&control\n/'})
    check(result, 'done', -4 * Ry)
    assert result.structure.calc.results['magmoms'] == [0.5]


@pytest.mark.parametrize(
    ('text', 'state', 'expected'),
    [
        (espresso('bfgs converged in 3 scf cycles', relax=True), 'done', -4 * Ry),
        (espresso('!!   total energy  = -4.5 Ry'), 'done', -4.5 * Ry),
        (espresso('convergence NOT achieved after 2 iterations') + espresso(), 'done', -4 * Ry),
        (espresso() + espresso(closing=''), 'pending', 'still running'),
        (espresso('convergence NOT achieved after 2 iterations'), 'failed', 'electron_maxstep'),
        (espresso('convergence has been achieved', accuracy='0.00200000'), 'failed', 'electron_maxstep'),
        (espresso('The maximum number of steps has been reached.', relax=True), 'failed', 'nstep'),
        (espresso('bfgs failed after 9 scf cycles', relax=True), 'failed', 'gave up'),
        (espresso('Maximum CPU time exceeded', relax=True), 'failed', 'time limit'),
        (espresso('Error in routine c_bands (1):\n too many bands', closing=''), 'failed', 'c_bands: too many bands'),
    ],
    ids=range(10),
)
def test_espresso(tmp_path, text, state, expected):
    check(read(tmp_path, {'pw.out': text}), state, expected)


def test_a_band_structure_does_not_hide_its_scf_run(tmp_path):
    files = {'scf.out': espresso(), 'final_bands.out': espresso('Band Structure Calculation')}
    check(read(tmp_path, files), 'done', -4 * Ry)


def aims(scf='Self-consistency cycle converged.', geometry=None):
    relaxation = 'Geometry optimization: Attempting to predict improved coordinates.'
    return f"""
          Invoking FHI-aims ...
  {'Geometry relaxation: Modified BFGS' if geometry else ''}
  | Number of atoms : 1
  | Number of spin channels : 1
  | Number of Kohn-Sham states (occupied + empty): 9
  The structure contains 1 atoms, and a total of 13.000 electrons.
  | Unit cell:
  | 3 0 0
  | 0 3 0
  | 0 0 3
  | Atomic structure:
  |       Atom                x [A]            y [A]            z [A]
  |    1: Species Al            0.0 0.0 0.0
  Begin self-consistency loop: Initialization.
  Begin self-consistency iteration #    1

  {scf}
  | Electronic free energy        :  -6000.5 eV
  {f'{relaxation}{chr(10)}{chr(10)}  Present geometry is {geometry}.' if geometry else ''}
          Have a nice day.
"""


@pytest.mark.parametrize(
    ('text', 'state', 'expected'),
    [
        (aims(), 'done', -6000.5),
        (aims(geometry='converged') + 'queue epilogue\n' * 9, 'done', -6000.5),
        (aims(geometry='not yet converged'), 'failed', 'ionic steps'),
        (aims('* WARNING! SELF-CONSISTENCY CYCLE DID NOT CONVERGE'), 'failed', 'sc_iter_limit'),
        (aims(''), 'failed', 'time'),
    ],
    ids=range(5),
)
def test_aims(tmp_path, text, state, expected):
    check(read(tmp_path, {'run.log': text}), state, expected)


MULLIKEN = """Summary of the per-atom spin analysis:
  |
  |  atom      spin         l=0         l=1
  |     1   -3.900000    0.100000   -4.000000
  |
  | Total   -3.900000
"""
HIRSHFELD = 'Performing Hirshfeld analysis\n  | Atom     1: Al\n  |   Hirshfeld spin moment   :      3.70000000\n'


@pytest.mark.parametrize(('analysis', 'moment'), [(MULLIKEN, -3.9), (HIRSHFELD, 3.7), (MULLIKEN + HIRSHFELD, -3.9)])
def test_aims_keeps_only_the_moments_of_its_last_loop(tmp_path, analysis, moment):
    final = read(tmp_path, {'aims.out': aims().replace('Have a nice', f'{analysis}Have a nice')})
    assert final.structure.calc.results['magmoms'].tolist() == [moment]
    early = read(
        tmp_path, {'aims.out': aims().replace('Begin self-consistency l', f'{analysis}Begin self-consistency l')}
    )
    assert 'magmoms' not in early.structure.calc.results


def castep(middle='', task='single point energy'):
    return f"""
 |      CCC   AA    SSS  TTTTT  EEEEE  PPPP        |
 | Welcome to CASTEP |
 ***** Title *****
 type of calculation   : {task}
 *******
 Unit Cell
 3 0 0 1 0 0
 0 3 0 0 1 0
 0 0 3 0 0 1

 Cell Contents
 Total number of ions in cell = 1

 x Element Atom Fractional coordinates of atoms x
 x Al 1 0 0 0 x

SCF loop      Energy
Final energy = -50.0 eV
{middle}
Finalisation time   = 0.02 s
Total time          = 5.07 s
"""


RELAX = 'geometry optimization'


@pytest.mark.parametrize(
    ('text', 'state', 'expected'),
    [
        (castep(), 'done', -50),
        (castep('Dispersion corrected final energy* = -50.7 eV'), 'done', -50.7),
        (
            castep('Dispersion corrected final energy* = -50.7 eV\nNB dispersion corrected est. 0K energy* = -50.8 eV'),
            'done',
            -50.8,
        ),
        (castep('BFGS: Geometry optimization completed successfully.', RELAX), 'done', -50),
        (castep('Geometry optimization failed to converge after 30 steps', RELAX), 'failed', 'geom_max_iter'),
        (castep('Geometry optimization failed to converge after 30 steps', RELAX) + castep(), 'done', -50),
        (castep('', RELAX), 'failed', 'time limit'),
        (castep('max. SCF cycles performed but system has not reached the groundstate.'), 'failed', 'max_scf_cycles'),
    ],
    ids=range(8),
)
def test_castep(tmp_path, text, state, expected):
    check(read(tmp_path, {'run.castep': text}), state, expected)


def older_gpaw(forces, ending='Converged after 9 iterations.'):
    steps = [
        f"""Positions:
   0 Al  0.0 0.0 0.0
   1 Al  {1.4 + 0.1 * index} 1.5 1.5

Unit cell:
           periodic     x           y           z      points  spacing
  1. axis:    yes    3.0 0.0 0.0 9 0.3
  2. axis:    yes    0.0 3.0 0.0 9 0.3
  3. axis:    yes    0.0 0.0 3.0 9 0.3
{ending}
Energy contributions relative to reference atoms:

Extrapolated: {-5.0 - index}

Forces in eV/Ang:
  0 Al 2.0 0 0
  1 Al {force} 0 0
"""
        for index, force in enumerate(forces)
    ]
    return '\n  ___ ___ ___ _ _ _\n' + ''.join(steps) + 'Timing:  incl. excl.\n'


def newer_gpaw(forces, ending='Converged in 9 steps'):
    steps = [
        f"""Atoms  # Å, Bohr magnetons
|   | symbol | x | y | z | initial magnetic moments |
|---|
| 0 | Al | 0.0 | 0.0 | 0.0 | (0, 0, 0) |
| 1 | Al | {1.4 + 0.1 * index} | 1.5 | 1.5 | (0, 0, 0) |

Unit cell  # Å
| periodic | x | y | z | lengths | angles |
|---|
| yes | 3.0 | 0.0 | 0.0 | 3 | 90 |
| yes | 0.0 | 3.0 | 0.0 | 3 | 90 |
| yes | 0.0 | 0.0 | 3.0 | 3 | 90 |

{ending}
  Extrapolated: {-5.0 - index}

Forces  # eV/Ang
| x | y | z |
|---|
| 2.0 | 0 | 0 |  # Al 0
| {force} | 0 | 0 |  # Al 1

"""
        for index, force in enumerate(forces)
    ]
    return '  __  _  _\n | _ |_)|_||  |\n' + ''.join(steps) + 'timing:  # [seconds]\n'


@pytest.mark.parametrize('gpaw', [older_gpaw, newer_gpaw])
def test_gpaw(tmp_path, gpaw):
    check(read(tmp_path, {'gpaw.txt': gpaw([0.9])}), 'done', -5)
    # The first atom has a large force, but is fixed: it does not move.
    check(read(tmp_path, {'gpaw.txt': gpaw([0.9, 0.04])}), 'done', -6)
    assert cd.read_results(tmp_path / 'gpaw.txt')[0].structure.positions[1, 0] == pytest.approx(1.5)
    check(read(tmp_path, {'gpaw.txt': gpaw([0.9, 0.3])}), 'failed', 'a force of 0.3')
    check(read(tmp_path, {'gpaw.txt': gpaw([0.9], ending='')}), 'failed', 'maxiter')


@pytest.mark.parametrize(
    ('name', 'text'),
    [
        ('vasprun.xml', vasprun(CONVERGED)),
        ('OUTCAR', outcar(CONVERGED)),
        ('espresso.pwo', espresso()),
        ('aims.out', aims()),
        ('run.castep', castep()),
        ('gpaw.txt', older_gpaw([0.9, 0.04])),
        ('gpaw.txt', newer_gpaw([0.9, 0.04])),
    ],
    ids=range(7),
)
def test_an_output_cut_off_at_any_line_is_pending(tmp_path, name, text):
    lines = text.rstrip().splitlines(keepends=True)
    for length in range(2, len(lines)):
        check(read(tmp_path, {name: ''.join(lines[:length])}), 'pending', 'still running')
    assert read(tmp_path, {name: text.replace('\n', '\r\n')}).state == 'done'


def test_a_gpw_file_never_reaches_the_reader_that_evaluates_it(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr('ase.io.gpw.read_old_gpw', opened.append)
    check(read(tmp_path, {'run.gpw': 'not a ULM file'}), 'failed', 'older than')
    assert not opened
