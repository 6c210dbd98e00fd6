"""Memory and event bookkeeping for a soak test, and its pass criteria."""

import os
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vad_ros.core import VadError
from vad_ros.turns.events import EventType

MAX_MEMORY_GROWTH = 0.05  # Fraction of the resident memory after the warm-up.

_WARM_UP_FRACTION = 0.2  # Of the memory samples.
_REPORTED_COUNTERS = ('frames', 'people', 'started', 'stopped', 'lost')


@dataclass
class SoakMonitor:
    """Counts turn events, and samples the resident memory of the process `pid`."""

    pid: int = field(default_factory=os.getpid)
    counters: Counter[str] = field(default_factory=Counter)
    speaking_ids: set[str] = field(default_factory=set)
    memory_samples_mb: list[float] = field(default_factory=list)

    def record_event(self, person_id: str, event_type: EventType) -> None:
        """Count an event that starts or ends a person's speech, and update `speaking_ids`.

        A start while already speaking, or an end while not speaking, also counts as `unpaired`.
        """
        self.counters[event_type.name.lower()] += 1
        was_speaking = person_id in self.speaking_ids
        if event_type is EventType.STARTED:
            is_paired = not was_speaking
            self.speaking_ids.add(person_id)
        else:
            is_paired = was_speaking
            self.speaking_ids.discard(person_id)
        if not is_paired:
            self.counters['unpaired'] += 1

    def sample_memory(self) -> None:
        """Append the current resident set size to `memory_samples_mb`."""
        resident_page_count = int(Path(f'/proc/{self.pid}/statm').read_text().split()[1])
        self.memory_samples_mb.append(resident_page_count * os.sysconf('SC_PAGE_SIZE') / 1e6)

    def build_summary(self) -> dict[str, Any]:
        """Return the counters and the memory growth as a table row.

        `warm_mb` is the resident memory just after the warm-up, and `final_mb` at the end. Each is
        a median over 10% of the samples, and `growth` is their relative change. `unpaired` counts
        speech starts and ends without a counterpart, including turns that are still open.
        """
        sample_count = len(self.memory_samples_mb)
        window_length = sample_count // 10 + 1
        warm_samples_mb = self.memory_samples_mb[int(_WARM_UP_FRACTION * sample_count) :]
        warm_mb = statistics.median(warm_samples_mb[:window_length])
        final_mb = statistics.median(warm_samples_mb[-window_length:])
        return {
            **{name: self.counters[name] for name in _REPORTED_COUNTERS},
            'unpaired': self.counters['unpaired'] + len(self.speaking_ids),
            'warm_mb': warm_mb,
            'final_mb': final_mb,
            'growth': final_mb / warm_mb - 1,
        }


def check_soak_results(rows: Sequence[dict[str, Any]]) -> None:
    """Raise `VadError` if a soak test had no speech, unpaired events or excessive memory growth.

    Each row is a `SoakMonitor.build_summary` result, plus `part`, the name of what was tested. An
    unpaired event is a speech start or end without a counterpart.
    """
    for row in rows:
        part = row['part']
        if row['started'] == 0:
            raise VadError(
                f'the {part} reported no "started" event, so the soak is inconclusive; '
                'use a video with speech, or a longer run'
            )
        if row['unpaired'] > 0 or row['growth'] > MAX_MEMORY_GROWTH:
            raise VadError(
                f'the {part} failed the soak: {row["unpaired"]} unpaired events (limit 0), and '
                f'memory growth of {row["growth"]:.1%} (limit {MAX_MEMORY_GROWTH:.0%})'
            )
