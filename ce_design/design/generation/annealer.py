"""Anneal the occupations of a whole batch against τ, one structure at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.checks import check_positive
from ce_design._support.parallel import one_thread
from ce_design._support.progress import progress_bar
from ce_design.adapters.cluster_tables import ClusterTables
from ce_design.adapters.structures import MappedStructures
from ce_design.candidates.costs import Cost, cubic_cost, evaluate_costs
from ce_design.candidates.sampling import draw_distinct
from ce_design.candidates.walk_kernel import Score
from ce_design.candidates.walker import Walker
from ce_design.lattice.equivalence import structure_keys
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.basis import WhitenedBasis
from ce_design.linear_model.hashing import hash_rows
from ce_design.linear_model.tau import Information, Objective, square_root
from ce_design.linear_model.tolerances import SAME_HASH
from ce_design.linear_model.updates import Posterior, greedy_order
from ce_design.search.solver import SearchOptions

# The first sweeps also try other cells; the rest refine the best batch from those.
N_SWEEPS, N_EXPLORING = 12, 9
STEPS_PER_SITE = 400
MOST_SECONDS = 25.0
# Temperatures are in relative τ, times the number of structures and of sites in each.
HOT, COLD = 0.6, 0.02
NOISE_POWER = 0.75


@dataclass(frozen=True)
class Budget:
    """A limit on the summed cost of a batch."""

    total: float
    function: Cost

    @classmethod
    def create(cls, budget: float | None, cost: Cost) -> 'Budget':
        """Check a user's budget and cost."""
        if cost is not None and not callable(cost):
            raise TypeError(
                f'cost is a {type(cost).__name__}; generate makes new structures, so give a function of Atoms.'
            )
        return cls(np.inf if budget is None else check_positive(budget, 'budget'), cost)

    def cost(self, pool: StructurePool) -> Array:
        """The cost of each structure."""
        return evaluate_costs(self.function, MappedStructures(pool))

    def max_atoms(self, room: float) -> float:
        """The most atoms that ``room`` pays for, where the cost is the default one."""
        return np.cbrt(room) + 1e-9 if self.function in (None, cubic_cost) else np.inf


@dataclass(frozen=True)
class _Member:
    walker: Walker
    occupation: Array
    vector: Array
    cost: float


class BatchAnnealer:
    """A batch of distinct structures that takes turns to improve each, given all the others."""

    def __init__(
        self,
        tables: ClusterTables,
        objective: Objective,
        walkers: list[Walker],
        base: StructurePool,
        count: int,
        budget: Budget,
        options: SearchOptions,
    ) -> None:
        self._tables, self._objective, self._walkers = tables, objective, walkers
        self._budget, self._options = budget, options
        self._rng = np.random.default_rng(options.random_seed)
        self._mixer, self._base_hashes = hash_rows(np.eye(len(tables))), hash_rows(tables.vectors(base))
        self._members = self._start(count, structure_keys(base))
        # In relative τ per unit cost; it adapts so that the budget is just used up.
        self._price = 1 / budget.total

        n_probes = -(-3 * len(tables) // len(walkers))
        probes = [walker.as_pool(walker.draw(n_probes, self._rng)) for walker in walkers]
        rows = np.vstack([tables.vectors(StructurePool.join(probes)), self._vectors()])
        if missing := objective.information(rows).count_unmeasured(objective.domain):
            raise ValueError(
                f'No set has a finite τ: these cells leave {missing} direction(s) of the domain unmeasured. '
                'Use larger cells or several shapes, narrow the domain, or use a prior.'
            )
        if (least := objective.information(rows[:0]).count_unmeasured(objective.domain)) > count:
            raise ValueError(self._too_few(least))
        # A structure's leverage among the domain and random occupations, whose mean is 1, says how extreme it is.
        whitener = Information(square_root(objective.domain), rows / np.sqrt(len(rows))).whitener
        self._leverage = 2 / whitener.shape[1] * whitener @ whitener.T
        self._power = NOISE_POWER * options.hedge
        self._basis = WhitenedBasis.create(objective, rows * np.sqrt(count / len(rows)))

    def run(self) -> tuple[StructurePool, list[float], str]:
        """Return the best batch seen in a good order, τ after each sweep, and why the search stopped."""
        size, counter = len(self._tables), self._tables.local_counter
        n_sites = sum(member.walker.n_active for member in self._members)
        step_time = 3e-7 + 3e-10 * size**2 + 6e-9 * len(counter.members) / len(counter.site_runs[1:])
        total = self._options.effort * min(STEPS_PER_SITE, MOST_SECONDS / step_time / n_sites)
        steps_per_site = max(total / N_SWEEPS, 1.0)
        best, history, reason = list(self._members), [self._objective.tau(self._vectors())], 'finished'
        best_tau = np.inf
        try:
            with one_thread(), progress_bar('Generating', N_SWEEPS * len(best)) as bar:
                for sweep, temperature in enumerate([*np.geomspace(HOT, COLD, N_SWEEPS - 1), 1e-9]):
                    started = perf_counter()
                    if sweep == N_EXPLORING:
                        self._members = list(best)
                    tau = self._sweep(temperature, steps_per_site, sweep < N_EXPLORING, bar.update)
                    history.append(self._objective.tau(self._vectors()))
                    if tau < best_tau:
                        best, best_tau = list(self._members), tau
                    now = perf_counter()
                    if now > self._options.deadline:
                        reason = 'time limit'
                        break
                    # Shorter sweeps let the cooling end in time.
                    pace = (now - started) * (N_SWEEPS - sweep - 1) / (self._options.deadline - now)
                    if pace > 1:
                        steps_per_site, reason = steps_per_site * 0.9 / pace, 'time limit'
        except KeyboardInterrupt:
            reason = 'interrupted'
            if Posterior(self._basis, self._rows()).tau < best_tau:
                best = self._members
        self._members = best
        if self._objective.tau(self._vectors()) == np.inf:
            raise ValueError(self._too_few(len(best) + 1))
        prices = np.array([member.cost if self._budget.total < np.inf else 1.0 for member in best])
        order = greedy_order(self._vectors() @ self._basis.transform, self._basis, prices)
        return StructurePool.join([best[k].walker.as_pool(best[k].occupation) for k in order]), history, reason

    def _too_few(self, least: int) -> str:
        return (
            f'No set of {len(self._members)} structures was found with a finite τ: least squares needs at least '
            f'{least} for this domain. Ask for more, or use a prior.'
        )

    def _vectors(self) -> Array:
        return np.array([member.vector for member in self._members])

    def _rows(self, vectors: Array | None = None) -> Array:
        """Cluster vectors, by default those of the batch, in the basis and divided by their relative noise."""
        vectors = self._vectors() if vectors is None else vectors
        leverages = np.sum(vectors @ self._leverage * vectors, axis=-1, keepdims=True)
        return vectors / leverages ** (self._power / 2) @ self._basis.transform

    def _describe(self, walker: Walker, occupation: Array) -> _Member:
        pool = walker.as_pool(occupation)
        return _Member(walker, occupation, self._tables.vectors(pool)[0], float(self._budget.cost(pool)[0]))

    def _start(self, count: int, excluded: Array) -> list[_Member]:
        """Random structures; under a budget that they exceed, the cheapest of ever more."""
        pool = draw_distinct(self._walkers, count, self._rng, excluded)
        for _ in range(8):
            if self._budget.cost(pool).sum() <= self._budget.total:
                break
            try:
                keys = np.concatenate([excluded, structure_keys(pool)])
                more = draw_distinct(self._walkers, max(len(self._walkers), 4) * count, self._rng, keys)
            except ValueError:
                break
            pool = StructurePool.join([pool, more])
            pool = pool.take(np.argsort(self._budget.cost(pool), kind='stable')[:count])
        if (least := self._budget.cost(pool).sum()) > self._budget.total:
            raise ValueError(
                f'The budget is {self._budget.total:g}, but the cheapest {count} structures found cost {least:g}; '
                'raise the budget, ask for fewer structures, or add smaller cells.'
            )
        by_hnf = {walker.hnf.tobytes(): walker for walker in self._walkers}
        walkers = [by_hnf[pool.hnfs[hnf_id].tobytes()] for hnf_id in pool.hnf_ids]
        return [self._describe(walker, pool.occupation(index).copy()) for index, walker in enumerate(walkers)]

    def _sweep(self, temperature: float, steps_per_site: float, explore: bool, report: Callable[[], object]) -> float:
        transform, members = self._basis.transform, self._members
        posterior = Posterior(self._basis, self._rows())
        hashes = hash_rows(self._vectors())
        for index in self._rng.permutation(len(members)):
            if perf_counter() > self._options.deadline:
                break
            current = members[index]
            tau = posterior.tau
            posterior.add(self._rows(current.vector), -1)
            matrices = [transform @ matrix @ transform.T for matrix in (posterior.inverse, posterior.sensitivity)]
            taboo = np.concatenate([np.delete(hashes, index), self._base_hashes])
            score = Score(np.array([*matrices, self._leverage]), self._power, posterior.tau, self._mixer, taboo)
            room = self._budget.total - sum(member.cost for member in members) + current.cost

            n_steps = max(int(steps_per_site * current.walker.n_active), 1)
            trials = [self._anneal(current, score, np.full(n_steps, temperature), room)]
            if explore and len(self._walkers) > 1:
                trials += self._try_another_cell(score, temperature, steps_per_site, room)
            price = self._price * explore
            allowed = [(t / tau + price * m.cost, m) for t, m in trials if m.cost <= room]
            if allowed:
                members[index] = min(allowed, key=lambda entry: entry[0])[1]
            spare = (room - members[index].cost) / self._budget.total if self._price else 0
            self._price *= np.exp((0.5 if spare < 0.1 else -1) / len(members))
            hashes[index] = hash_rows(members[index].vector)
            posterior.add(self._rows(members[index].vector))
            report()
        return posterior.tau

    def _anneal(self, member: _Member, score: Score, temperatures: Array, room: float) -> tuple[float, _Member]:
        occupation, vector, walker = member.occupation.copy(), member.vector.copy(), member.walker
        scaled = temperatures / (len(self._members) * walker.n_active)
        counter, max_atoms = self._tables.local_counter, self._budget.max_atoms(room)
        tau = walker.anneal(counter, score, occupation, vector, scaled, self._rng, max_atoms)
        cost = self._budget.cost(walker.as_pool(occupation))[0] if self._budget.total < np.inf else member.cost
        return tau, replace(member, occupation=occupation, vector=vector, cost=float(cost))

    def _try_another_cell(
        self, score: Score, temperature: float, steps_per_site: float, room: float
    ) -> list[tuple[float, _Member]]:
        walker = self._walkers[self._rng.integers(len(self._walkers))]
        trials = []
        for occupation in walker.draw(1, self._rng):
            fresh = self._describe(walker, occupation)
            if fresh.cost <= room and np.all(np.abs(score.taboo - hash_rows(fresh.vector)) > SAME_HASH):
                n_steps = max(int(steps_per_site * walker.n_active), 2)
                trials.append(self._anneal(fresh, score, np.geomspace(2 * HOT, temperature, n_steps), room))
        return trials
