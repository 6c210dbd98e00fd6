"""Tests of the storage of per-track state."""

from vad_ros import Box
from vad_ros.tracking.snapshots import TrackSnapshot
from vad_ros.tracking.state_store import TrackStateStore


def create_snapshot(generation, person_id='a'):
    box = Box(0, 0, 80, 100)
    return TrackSnapshot(person_id, generation, 0, box, box)


def test_state_belongs_to_generation_regardless_of_person_id():
    store = TrackStateStore(list)
    store.get_state(create_snapshot(1, 'a')).append('measurement')

    assert store.get_state(create_snapshot(1, 'b')) == ['measurement']
    assert store.get_state(create_snapshot(2, 'a')) == []


def test_prune_drops_only_absent_generations():
    store = TrackStateStore(list)
    for generation in (1, 2):
        store.get_state(create_snapshot(generation)).append('measurement')

    store.prune([create_snapshot(2), create_snapshot(3)])

    assert store.get_state(create_snapshot(1)) == []
    assert store.get_state(create_snapshot(2)) == ['measurement']


def test_clear_drops_all_state():
    store = TrackStateStore(list)
    store.get_state(create_snapshot(1)).append('measurement')

    store.clear()

    assert store.get_state(create_snapshot(1)) == []
