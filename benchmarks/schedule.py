"""Plays the scheduler of pyx/runtime/schedule.h on recorded tasks, for any number of cores."""

import heapq
import math
from dataclasses import dataclass

import numpy as np

LOOKAHEAD = 32  # as in pyx/runtime/jobs.h
NEW_TABLE = 2**32 - 1
HANDOVER_NANOSECONDS = 1000  # until a waiting core sees that another has finished


@dataclass
class Job:
    waits_for: list[int]
    """Each by how many places earlier it is."""
    follows: list[int]
    nanoseconds: np.ndarray
    """Of each task."""
    needs: np.ndarray
    """[task, followed job]: first, count, step and repeats."""


def distances(mask: int) -> list[int]:
    return [k + 1 for k in range(LOOKAHEAD) if mask >> k & 1]


def tables_of(log: np.ndarray) -> list[list[Job]]:
    """pyx/runtime/pool.h describes the log."""
    tables: list[list[Job]] = []
    while len(log):
        count, waits_for, follows = map(int, log[:3])
        if waits_for == NEW_TABLE:
            tables.append([])
        width = 1 + 4 * follows.bit_count()
        tasks = log[3 : 3 + count * width].reshape(count, width)
        awaited = [distance for distance in distances(waits_for) if distance <= len(tables[-1])]
        needs = tasks[:, 1:].reshape(count, width // 4, 4)
        tables[-1].append(Job(awaited, distances(follows), tasks[:, 0], needs))
        log = log[3 + count * width :]
    return tables


class _Play:
    def __init__(self, jobs: list[Job], cores: int) -> None:
        self.jobs = jobs
        self.first = 0
        self.task_ends = [np.full(len(job.nanoseconds), math.inf) for job in jobs]
        self.job_ends = [math.inf] * len(jobs)
        self.shares = []
        for job in jobs:
            tasks = len(job.nanoseconds)
            count = min(tasks, cores)
            edges = [tasks * share // count for share in range(count + 1)]
            self.shares.append([[edges[share], edges[share + 1]] for share in range(count)])

    def is_ready(self, number: int, task: int, seen: float) -> bool:
        job = self.jobs[number]
        for distance, (first, count, step, repeats) in zip(
            job.follows, job.needs[task], strict=True
        ):
            if self.job_ends[number - distance] <= seen:
                continue
            ends = self.task_ends[number - distance]
            starts = (first + step * repeat for repeat in range(repeats))
            if any(ends[start : start + count].max() > seen for start in starts):
                return False
        return True

    def start_task(self, core: int, now: float) -> float | None:
        """Returns when it ends, or None if no task is ready."""
        seen = now - HANDOVER_NANOSECONDS
        while self.first < len(self.jobs) and self.job_ends[self.first] <= seen:
            self.first += 1
        for number in range(self.first, min(self.first + LOOKAHEAD, len(self.jobs))):
            job = self.jobs[number]
            is_callers = core and number == self.first and len(job.nanoseconds) == 1
            if self.job_ends[number] < math.inf or is_callers:
                continue
            if any(self.job_ends[number - distance] > seen for distance in job.waits_for):
                continue
            shares = self.shares[number]
            for offset in range(len(shares)):
                share = shares[(core + offset) % len(shares)]
                task = share[0]
                if task < share[1] and self.is_ready(number, task, seen):
                    share[0] += 1
                    self.task_ends[number][task] = now + job.nanoseconds[task]
                    self.job_ends[number] = self.task_ends[number].max()
                    return self.task_ends[number][task]
        return None


def finishing_time(jobs: list[Job], cores: int) -> float:
    """In nanoseconds."""
    if cores == 1 or all(len(job.nanoseconds) == 1 for job in jobs):
        return float(sum(job.nanoseconds.sum() for job in jobs))
    play = _Play(jobs, cores)
    # A core is free at that time; or, with -1, the idle cores see that a task has ended.
    events = [(HANDOVER_NANOSECONDS if core else 0.0, core) for core in range(cores)]
    idle: list[int] = []
    while events:
        now, core = heapq.heappop(events)
        trying, idle = (sorted(idle), []) if core < 0 else ([core], idle)
        for position, core in enumerate(trying):
            end = play.start_task(core, now)
            if end is None:
                idle += trying[position:]
                break
            heapq.heappush(events, (end, core))
            heapq.heappush(events, (end + HANDOVER_NANOSECONDS, -1))
    return max(play.job_ends) + HANDOVER_NANOSECONDS
