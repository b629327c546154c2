"""One process's share of a run: claim, calculate and record, and design the next round when it is due."""

import time
import warnings
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ase import Atoms
from joblib import Parallel, delayed, effective_n_jobs

from ce_design._support.progress import progress_bar
from ce_design._support.reports import Report, format_number
from ce_design.campaign import edits
from ce_design.campaign.reports import list_causes
from ce_design.campaign.running.calculation import Calculation, Calculator, Outcome
from ce_design.campaign.running.claims import Claim, claim_path
from ce_design.campaign.running.targets import Target, next_step
from ce_design.campaign.storage import State, Storage
from ce_design.fitting.values import Result
from ce_design.lattice.real_atoms import real_atoms

# A structure counts as failed once this many processes have died on it, as when it needs too much memory or time.
MAX_DEATHS = 3
# So many errors in a row are the calculator's fault, not the structures', as when its licence server is down.
MAX_ERRORS_IN_A_ROW = 10
# The same holds for fewer, if the calculator has not worked once.
LEAST_ERRORS_TO_BLAME = 3
# While other processes finish a round, the pause between two looks doubles from the first to the second.
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.2, 20.0


@dataclass(frozen=True, repr=False)
class RunReport(Report):
    """What one call of :meth:`Campaign.run` did, without the work of other processes.

    Attributes
    ----------
    recorded
        The ids that got a result.
    failed, held, rejected
        As in :class:`ImportReport`.
    new_rounds
        The numbers of the rounds that it designed.
    stop_reason
        Why it ended, in a sentence.
    tau, error_mev
        With a target: τ of the finished structures and, once σ is known, σ√τ in meV per site.
    target_met
        Whether there was a target, and it is met.
    """

    recorded: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    held: dict[str, str] = field(default_factory=dict)
    rejected: dict[str, str] = field(default_factory=dict)
    new_rounds: list[int] = field(default_factory=list)
    stop_reason: str = ''
    tau: float | None = None
    error_mev: float | None = None
    target_met: bool = False

    def _facts(self) -> list[tuple[str, str]]:
        facts = [
            ('recorded', str(len(self.recorded))),
            *list_causes('failed', self.failed),
            *list_causes('held back', self.held),
            *list_causes('not used', self.rejected),
        ]
        if self.tau is not None:
            facts += [('new rounds', str(len(self.new_rounds))), ('tau', format_number(self.tau))]
        if self.error_mev is not None:
            facts.append(('uncertainty', f'{format_number(self.error_mev, 3)} meV/site'))
        return [*facts, ('stopped', self.stop_reason)]


class Runner:
    """Works on a campaign beside any number of others. Only this process, not its workers, claims and records."""

    def __init__(
        self,
        storage: Storage,
        calculator: Calculator,
        *,
        fmax: float,
        max_steps: int,
        n_jobs: int | None,
        from_surrogate: bool,
    ) -> None:
        self._storage = storage
        self._n_jobs = n_jobs
        self._start = storage.starting_surrogate(from_surrogate)
        self._calculation = Calculation(storage.lattice, calculator, fmax, max_steps, effective_n_jobs(n_jobs) > 1)
        self._report = RunReport()
        self._claims: dict[str, Claim] = {}
        # Errors wait here, still claimed, until it is clear that the calculator works on other structures.
        self._errors: list[Result] = []
        self._has_worked = False
        self._is_stopping = False

    def run(self, target: Target, retry: bool) -> RunReport:
        """Calculate what is planned and, with a target, go on in rounds."""
        self._storage.check_writable()
        if target.is_set and not self._storage.read().rounds.entries:
            raise ValueError(f'{self._storage.path} has no round whose candidates to go on with; design a first one.')
        if retry:
            self._storage.change(lambda state: edits.plan_again(state.contents))
        try:
            return self._work(target)
        finally:
            self._is_stopping = True
            while self._claims:
                self._claims.popitem()[1].release()

    def _work(self, target: Target) -> RunReport:
        pause = FIRST_PAUSE_SECONDS
        while True:
            state = self._storage.read()
            planned = _planned(state)
            if planned and self._calculate(state):
                pause = FIRST_PAUSE_SECONDS
                continue
            if not target.is_set:
                others = f'other processes are calculating the last {len(planned)}'
                return replace(self._report, stop_reason=others if planned else 'nothing is planned any more')
            claim = None if planned else Claim.take(self._storage.path, f'round-{len(state.rounds.entries) + 1}')
            if claim is None:
                time.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
                continue
            try:
                self._add_round(len(state.rounds.entries), target)
            finally:
                # If two processes design a round after all, only the first one's is stored.
                claim.finish()
            if self._report.stop_reason:
                return self._report

    def _calculate(self, state: State) -> bool:
        """Calculate the planned structures that no other process has, and say whether there were any."""
        has_calculated = False
        with progress_bar('Calculating', len(_planned(state))) as bar:
            for outcome in self._outcomes(state):
                has_calculated = True
                bar.update()
                if outcome.is_error:
                    self._errors.append(outcome.result)
                else:
                    self._has_worked = True
                    self._record([*self._errors, outcome.result])
                    self._errors.clear()
                if len(self._errors) >= MAX_ERRORS_IN_A_ROW:
                    raise self._broken_calculator()
        if len(self._errors) >= LEAST_ERRORS_TO_BLAME and not self._has_worked:
            raise self._broken_calculator()
        if self._errors:
            self._record(self._errors)
            self._errors.clear()
        return has_calculated or _planned(self._storage.read()) != _planned(state)

    def _outcomes(self, state: State) -> Iterator[Outcome]:
        """Each outcome as it comes. If a worker dies, what was under way is repeated singly, to find the cause."""
        workers = Parallel(self._n_jobs, return_as='generator_unordered', batch_size=1, pre_dispatch='n_jobs')
        try:
            yield from workers(delayed(self._calculation)(*job) for job in self._claim_each(state))
        except BrokenExecutor:
            ended = [error.id for error in self._errors]
            for identifier in [identifier for identifier in self._claims if identifier not in ended]:
                yield self._calculate_alone(identifier, state.contents.records[identifier].ideal)

    def _calculate_alone(self, identifier: str, ideal: Atoms) -> Outcome:
        try:
            return Parallel(self._n_jobs)([delayed(self._calculation)(identifier, self._starting_atoms(ideal))])[0]
        except BrokenExecutor:
            problem = 'its worker crashed or ran out of memory'
            return Outcome(Result(identifier, id=identifier, problem=problem), is_error=True)

    def _claim_each(self, state: State) -> Iterator[tuple[str, Atoms]]:
        """The id and the real atoms of each structure, claimed only when a worker is about to be free for it."""
        path = self._storage.path
        # One that was claimed before may be what killed its process, so the others come first.
        for identifier in sorted(_planned(state), key=lambda name: claim_path(path, name).exists()):
            claim = None if self._is_stopping else Claim.take(path, identifier)
            if claim is None:
                continue
            self._claims[identifier] = claim
            if identifier not in _planned(self._storage.read()):
                self._claims.pop(identifier).finish()
            elif claim.n_deaths >= MAX_DEATHS:
                problem = (
                    f'{claim.n_deaths} processes died while calculating it; give it more memory or time, and `retry`'
                )
                self._record([Result(identifier, id=identifier, problem=problem)])
            else:
                yield identifier, self._starting_atoms(state.contents.records[identifier].ideal)

    def _starting_atoms(self, ideal: Atoms) -> Atoms:
        return real_atoms(self._storage.lattice, ideal) if self._start is None else self._start.starting_atoms(ideal)

    def _record(self, results: list[Result]) -> None:
        """Store results, and end their claims. They may have taken hours, so a locked campaign is waited for."""
        while True:
            try:
                imported = self._storage.import_results(results, {}, {}, overwrite=False, accept=False)
                break
            except TimeoutError:
                warnings.warn(f'{self._storage.path} is locked by another program; a result waits.', stacklevel=2)
        self._report.recorded.extend(imported.recorded)
        self._report.failed.update(imported.failed)
        self._report.held.update(imported.held)
        self._report.rejected.update(imported.rejected)
        for result in results:
            self._claims.pop(str(result.id)).finish()

    def _add_round(self, n_rounds: int, target: Target) -> None:
        """Design the next round, or give the report its reason to stop, unless another process has moved on."""

        def check_is_due(state: State) -> None:
            if len(state.rounds.entries) != n_rounds or _planned(state):
                raise _Overtaken

        with suppress(_Overtaken):
            state = self._storage.read()
            check_is_due(state)
            step = next_step(self._storage, state, target)
            self._report = replace(
                self._report,
                stop_reason=step.stop_reason,
                tau=step.tau,
                error_mev=step.error_mev,
                target_met=step.target_met,
            )
            if step.design is not None:
                self._storage.change(check_is_due, new_round=step.design)
                self._report.new_rounds.append(n_rounds + 1)

    def _broken_calculator(self) -> ValueError:
        first = self._errors[0]
        return ValueError(
            f'{len(self._errors)} structures in a row gave an error, so they stay planned; check the calculator, or '
            f'give up on them. For {first.id}, {first.problem}'
        )


class _Overtaken(Exception):
    """Another process has planned structures since this one found none."""


def _planned(state: State) -> list[str]:
    return [record.id for record in state.contents.records.values() if record.status == 'planned']
