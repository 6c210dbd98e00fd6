"""The launch files: against mocks everywhere, and under `ros2 launch` where that is installed."""

import os
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from node_harness import TIMEOUT_S
from sensor_msgs.msg import Image

from vad_ros import VadError
from vad_ros.nodes.launch_config import (
    build_node_config,
    build_replay_commands,
    get_launch_arguments,
)
from vad_ros.recordings.bags.writer import write_frames_to_bag

REPOSITORY_ROOT = Path(__file__).parents[2]
DEFAULT_ARGUMENTS = {
    argument.name: argument.default for argument in get_launch_arguments(str(REPOSITORY_ROOT))
}
MOCKED_MODULES = (
    'ament_index_python.packages',
    'launch',
    'launch.actions',
    'launch.event_handlers',
    'launch.launch_description_sources',
    'launch.substitutions',
    'launch_ros',
    'launch_ros.actions',
    'launch_ros.parameter_descriptions',
)

requires_ros2_command = pytest.mark.skipif(
    not shutil.which('ros2'), reason='needs the ros2 command'
)


@pytest.fixture
def load_launch_file(monkeypatch):
    """Executes a launch file with the launch libraries mocked, and returns its globals."""
    for module_name in MOCKED_MODULES:
        monkeypatch.setitem(sys.modules, module_name, MagicMock())
    ament_packages = sys.modules['ament_index_python.packages']
    ament_packages.get_package_share_directory.return_value = str(REPOSITORY_ROOT)

    def load_file(filename):
        return SimpleNamespace(**runpy.run_path(str(REPOSITORY_ROOT / 'launch' / filename)))

    return load_file


def run_ros2_command(*arguments):
    """Run a `ros2` query without the daemon, and return its stdout and stderr."""
    command = ['ros2', *arguments, '--no-daemon', '--spin-time', '4']
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    return result.stdout + result.stderr


def start_ros2_launch(harness, filename, arguments, **popen_options):
    """Start `ros2 launch` in the harness's namespace, with its output in the harness's log."""
    command = ['ros2', 'launch', '--noninteractive', 'vad_ros', filename]
    command += [f'namespace:={harness.get_namespace()}', *arguments]
    with harness.log_path.open('w') as log_file:
        return subprocess.Popen(command, stdout=log_file, stderr=log_file, **popen_options)


def test_only_non_empty_arguments_override_the_parameter_file(load_launch_file):
    launch_file = load_launch_file('vad.launch.py')
    arguments = {'image_topic': '/camera/raw', 'max_pause': '1', 'namespace': 'left'}
    context = SimpleNamespace(launch_configurations=DEFAULT_ARGUMENTS | arguments)
    launch_file.create_node_actions(context)
    node_options = launch_file.LifecycleNode.call_args.kwargs
    assert node_options['namespace'] == 'left'
    assert node_options['remappings'] == [('image', '/camera/raw')]
    params_file, overrides = node_options['parameters']
    assert params_file == str(REPOSITORY_ROOT / 'config' / 'vad.yaml')
    assert list(overrides) == ['max_pause']


@pytest.mark.parametrize('filename', ['vad.launch.py', 'replay.launch.py'])
def test_every_argument_is_inside_a_scoped_group(load_launch_file, filename):
    launch_file = load_launch_file(filename)
    launch_file.generate_launch_description()
    launch_file.LaunchDescription.assert_called_once_with([launch_file.GroupAction.return_value])
    assert not launch_file.GroupAction.call_args.kwargs  # A group is scoped by default.


@pytest.mark.parametrize(
    ('arguments', 'expected_error'),
    [({'device': 'cuda:0'}, 'another launch file'), ({'params_file': 'no.yaml'}, 'no file')],
)
def test_invalid_argument_is_rejected_before_the_node_starts(arguments, expected_error):
    with pytest.raises(VadError, match=expected_error):
        build_node_config(DEFAULT_ARGUMENTS | arguments)


def test_replay_waits_in_the_node_namespace_and_remaps_recorded_outputs(tmp_path):
    arguments = {'bag': str(tmp_path), 'rate': '2', 'namespace': 'left', 'ros_namespace': '/robot'}
    commands = build_replay_commands(arguments)
    assert '/robot/left/speaking/status' in commands.wait_for_node
    assert '/robot/left/speaking/events:=/recorded/robot/left/speaking/events' in commands.play_bag


def test_replay_raises_when_the_node_fails(load_launch_file, tmp_path):
    launch_file = load_launch_file('replay.launch.py')
    arguments = {'bag': str(tmp_path), 'rate': '1'}
    context = SimpleNamespace(launch_configurations=arguments, is_shutdown=False)
    launch_file.create_replay_actions(context)
    handler_options = launch_file.OnProcessExit.call_args.kwargs
    assert handler_options['target_action'](SimpleNamespace(node_executable='vad_node'))
    with pytest.raises(RuntimeError, match='vad_node failed'):
        handler_options['on_exit'](SimpleNamespace(returncode=1), context)


@requires_ros2_command
@pytest.mark.usefixtures('ros_context')
def test_ros2_launch_of_a_replay_exits_with_status_1_when_the_node_fails(tmp_path):
    command = ['ros2', 'launch', 'vad_ros', 'replay.launch.py', f'bag:={tmp_path}', 'model:=/none']
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert result.returncode == 1
    assert 'no model directory' in result.stdout


@requires_ros2_command
def test_launched_node_works_with_ros2_topic_param_and_lifecycle(harness, talking_clip):
    namespace = harness.get_namespace()
    node_name = f'{namespace}/vad_node'
    harness.replace_image_publisher(Image, 10, topic='camera/raw')
    arguments = ['image_topic:=camera/raw', 'box_kind:=face', 'input_timeout:=60']
    launch = start_ros2_launch(harness, 'vad.launch.py', arguments, start_new_session=True)
    try:
        harness.wait_for_node(launch)
        harness.play_until_speaking(talking_clip)
        assert harness.count_subscribers('camera/camera_info') == 1
        echoed_status = run_ros2_command('topic', 'echo', '--once', f'{namespace}/speaking/status')
        assert 'person_id: driver' in echoed_status
        assert 'state: 2' in echoed_status
        assert 'active [3]' in run_ros2_command('lifecycle', 'get', node_name)
        assert 'successful' in run_ros2_command('param', 'set', node_name, 'max_pause', '0.75')
        assert '0.75' in run_ros2_command('param', 'get', node_name, 'max_pause')
        rejection = run_ros2_command('param', 'set', node_name, 'stop_threshold', '0.99')
        assert 'must not be above' in rejection
    finally:
        os.killpg(launch.pid, signal.SIGINT)  # Ctrl-C in a terminal signals the whole group.
        launch.wait(30)
    assert 'process has finished cleanly' in harness.read_log()


@requires_ros2_command
def test_replay_launch_file_plays_a_bag_through_the_node_and_exits(harness, talking_clip, tmp_path):
    if subprocess.run(['ros2', 'bag', '--help'], capture_output=True).returncode:
        pytest.skip('needs ros2 bag')
    bag_path = tmp_path / 'talk'
    write_frames_to_bag(bag_path, talking_clip, class_id='face', jpeg=False)
    arguments = [f'bag:={bag_path}', 'box_kind:=face']
    arguments += ['image_topic:=/image', 'detections_topic:=/detections']
    launch = start_ros2_launch(harness, 'replay.launch.py', arguments)
    try:
        harness.wait_until(lambda: launch.poll() is not None)
    finally:
        launch.send_signal(signal.SIGINT)
    assert harness.get_speaker_ids() == {'driver'}
    assert not harness.get_open_turns()
    # Every stamp is in the bag's time, and none is from the wall clock.
    assert max(array.header.stamp.sec for array in harness.status_arrays) < 10
