"""The soak test of the detector, and the bookkeeping that decides whether a soak passes."""

import pytest

from vad_ros import VadError
from vad_ros.benchmarks.soak_monitor import SoakMonitor, check_soak_results
from vad_ros.turns.events import EventType


@pytest.mark.slow
def test_short_detector_soak_passes(run_cli):
    output = run_cli(
        'soak', '--only', 'detector', '--frames', '8000', '--people', '80', '--device', 'cpu'
    )
    assert '| detector | 8000 | 80 |' in output


@pytest.mark.parametrize(
    ('event_types', 'expected_unpaired_count'),
    [
        ([EventType.STARTED, EventType.STOPPED, EventType.STARTED, EventType.LOST], 0),
        ([EventType.STARTED, EventType.STARTED, EventType.STOPPED], 1),
        ([EventType.STOPPED], 1),
        ([EventType.STARTED], 1),
    ],
    ids=['paired', 'repeated_start', 'stop_without_start', 'open_turn'],
)
def test_monitor_counts_unpaired_events(event_types, expected_unpaired_count):
    monitor = SoakMonitor(memory_samples_mb=[100.0])
    for event_type in event_types:
        monitor.record_event('visitor', event_type)
    assert monitor.build_summary()['unpaired'] == expected_unpaired_count


@pytest.mark.parametrize(
    ('failing_cells', 'expected_message'),
    [
        ({'started': 0}, 'no "started" event'),
        ({'unpaired': 2}, '2 unpaired events'),
        ({'growth': 0.06}, 'memory growth of 6.0%'),
    ],
)
def test_failed_soak_names_its_cause(failing_cells, expected_message):
    passing_row = {'part': 'detector', 'started': 1, 'unpaired': 0, 'growth': 0.04}
    check_soak_results([passing_row])
    with pytest.raises(VadError, match=expected_message):
        check_soak_results([passing_row | failing_cells])
