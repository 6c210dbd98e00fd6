"""Storage for the per-track state of the stages that consume track snapshots."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from vad_ros.tracking.snapshots import TrackSnapshot

StateT = TypeVar('StateT')


class TrackStateStore(Generic[StateT]):
    """Holds one state object for each track generation.

    A track that gets a new generation also gets a new state, so it inherits no measurements that
    may belong to another person. Each consumer owns its store and must call `prune` regularly.
    """

    def __init__(self, create_state: Callable[[], StateT]) -> None:
        self._create_state = create_state
        self._states_by_generation: dict[int, StateT] = {}

    def get_state(self, track: TrackSnapshot) -> StateT:
        """Return the state of `track`, creating it on first use and after each track reset.

        `generation` is the id of a track's uninterrupted history, and changes on a reset.
        """
        if track.generation not in self._states_by_generation:
            self._states_by_generation[track.generation] = self._create_state()
        return self._states_by_generation[track.generation]

    def prune(self, tracks: Iterable[TrackSnapshot]) -> None:
        """Drop the state of removed or reset tracks, whose `generation` id is not in `tracks`."""
        if not self._states_by_generation:
            return
        current_generations = {track.generation for track in tracks}
        for generation in self._states_by_generation.keys() - current_generations:
            del self._states_by_generation[generation]

    def clear(self) -> None:
        """Drop all state."""
        self._states_by_generation.clear()
