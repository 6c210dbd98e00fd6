"""The installed package: its interfaces, files and commands."""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from vad_ros.msg import SpeakingEvent, SpeakingStatus

from vad_ros import Reason, Release, State
from vad_ros.core.settings import CUES
from vad_ros.nodes.settings import NodeSettings
from vad_ros.turns.events import EventType

REPOSITORY_ROOT = Path(__file__).parents[2]
UPSTREAM_TYPE_HASHES = {
    'vision_msgs/Detection2DArray': (
        '214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968'
    ),
    'hri_msgs/IdsList': '7e0812d1ac945c98fd3e393568d581ad0ab567f37b24eff633eab778c1bfe62d',
    'hri_msgs/NormalizedRegionOfInterest2D': (
        '2e50c93f1ca166ee77af9a5424dc951ae4e452b740162a7f83c082d917dcaff5'
    ),
}
IMPORT_CHECK_SCRIPT = """
import os
import sys

original_environment = dict(os.environ)
import vad_ros.msg
import vision_msgs

assert vision_msgs.IS_REAL
assert 'cv2' not in sys.modules
assert os.environ == original_environment
"""


def get_message_constants(message_type, prefix):
    return {getattr(message_type, name) for name in dir(message_type) if name.startswith(prefix)}


def run_cli_process(*arguments, working_directory):
    command = [sys.executable, '-m', 'vad_ros.cli.main', *arguments]
    return subprocess.run(command, cwd=working_directory, capture_output=True, text=True)


def test_message_constants_match_the_python_enums():
    for state in State:
        assert getattr(SpeakingStatus, state.name) == state
    for event_type in EventType:
        assert getattr(SpeakingEvent, event_type.name) == event_type
    reason_values = {reason.value for reason in Reason if reason.value}
    assert get_message_constants(SpeakingStatus, 'REASON_') == reason_values
    release_values = {release.value for release in Release if release.value}
    assert get_message_constants(SpeakingStatus, 'RELEASE_') == release_values
    assert get_message_constants(SpeakingStatus, 'CUE_') == set(CUES)


@pytest.mark.skipif(os.environ.get('ROS_DISTRO') == 'humble', reason='Humble has no type hashes')
@pytest.mark.parametrize('type_name', UPSTREAM_TYPE_HASHES)
def test_vendored_type_advertises_the_upstream_hash(harness, type_name):
    package_name, class_name = type_name.split('/')
    message_type = getattr(importlib.import_module(f'{package_name}.msg'), class_name)
    topic = harness.create_publisher(message_type, 'typed', 1).topic_name
    harness.wait_until(lambda: harness.get_publishers_info_by_topic(topic))
    type_hash = harness.get_publishers_info_by_topic(topic)[0].topic_type_hash
    assert bytes(type_hash.value).hex() == UPSTREAM_TYPE_HASHES[type_name]


def test_real_package_overrides_the_vendored_one_and_message_import_is_lightweight(tmp_path):
    (tmp_path / 'vision_msgs').mkdir()
    (tmp_path / 'vision_msgs' / '__init__.py').write_text('IS_REAL = True')
    python_path = os.pathsep.join([str(tmp_path), os.environ.get('PYTHONPATH', '')])
    environment = {**os.environ, 'PYTHONPATH': python_path, 'ORT_DISABLE_TELEMETRY': '0'}
    result = subprocess.run([sys.executable, '-c', IMPORT_CHECK_SCRIPT], env=environment)
    assert result.returncode == 0


def test_repository_has_no_nested_ros_package():
    # The pattern skips hidden directories and `build`.
    assert list(REPOSITORY_ROOT.glob('[!.b]*/**/package.xml')) == []


def test_default_yaml_has_every_parameter_with_its_default_and_description():
    text = (REPOSITORY_ROOT / 'config' / 'vad.yaml').read_text()
    values = yaml.safe_load(text)['/**/vad_node']['ros__parameters']
    assert list(values) == [name for name, _ in NodeSettings.get_specs()]
    assert NodeSettings(**values) == NodeSettings()
    unwrapped_text = re.sub(r'\s*\n\s*# ', ' ', text)
    for _, spec in NodeSettings.get_specs():
        assert spec.description in unwrapped_text


def test_manual_lists_every_parameter_with_its_default_and_every_reason():
    manual = (REPOSITORY_ROOT / 'docs' / 'node.md').read_text()
    for name, spec in NodeSettings.get_specs():
        assert f'| `{name}` | `{json.dumps(spec.default)}` |' in manual
    for reason in Reason:
        if reason is not Reason.NONE:
            assert f'`{reason.value}`' in manual


@pytest.mark.realtime
def test_demo_runs_from_any_directory(tmp_path):
    result = run_cli_process('demo', '--device', 'cpu', working_directory=tmp_path)
    assert result.returncode == 0, result.stderr
    assert 'track1 SPEAKING' in result.stdout
    assert 'event: track1 started' in result.stdout
    assert '[WARN]' not in result.stderr


@pytest.mark.slow
@pytest.mark.realtime
def test_short_soak_of_the_live_node_passes(tmp_path):
    arguments = ['soak', '--only', 'node', '--seconds', '25', '--device', 'cpu']
    result = run_cli_process(*arguments, working_directory=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert '| live node | 750 |' in result.stdout


def test_robot_installer_keeps_an_existing_onnx_runtime(tmp_path):
    (tmp_path / 'pip.py').write_text('import sys; print(*sys.argv)')

    def get_pip_arguments(*python_flags):
        command = [sys.executable, *python_flags, REPOSITORY_ROOT / 'scripts' / 'install_on_robot']
        environment = {**os.environ, 'PYTHONPATH': str(tmp_path)}
        return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

    assert 'onnxruntime==' in get_pip_arguments('-S')  # -S hides the installed packages.
    pip_arguments = get_pip_arguments()
    assert 'onnxruntime==' not in pip_arguments
    assert '--no-deps' in pip_arguments
