"""Convert launch arguments to what the launch files start.

This module does not import `launch`, so it can be tested without it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from vad_ros.core import SettingsError
from vad_ros.nodes.settings import NodeSettings

# Each input topic has a launch argument named `<topic>_topic`, with this description.
_INPUT_TOPIC_DESCRIPTIONS = {
    'image': 'The camera: sensor_msgs/Image or CompressedImage.',
    'detections': "The person detector's output.",
    'camera_info': 'sensor_msgs/CameraInfo. If empty, the sibling topic of image_topic.',
    'depth': 'A sensor_msgs/Image of depths, aligned with image_topic. Optional.',
    'audio': 'The microphone, in audio_common_msgs. Setting it enables the voice cue.',
    'voice': "std_msgs/Bool from the robot's voice activity detector. Optional.",
    'robot_speaking': 'std_msgs/Bool, true while the robot speaks. Optional.',
}
# Relative to the node's `speaking` namespace.
_OUTPUT_TOPICS = (
    'status',
    'events',
    'active_speaker',
    'markers',
    'debug_image',
    'debug_image/compressed',
)
_REPLAY_CLOCK_RATE_HZ = 100
_REPLAY_DELAY_S = 2  # Time for the node to discover the bag's publishers before playback.


class LaunchArgument(NamedTuple):
    """The declaration of one launch argument."""

    name: str
    default: str
    description: str


class NodeLaunchConfig(NamedTuple):
    """How to start the node. `overrides` has only the non-empty arguments, as unparsed text."""

    namespace: str
    params_file: str
    overrides: dict[str, str]
    remappings: list[tuple[str, str]]


class ReplayCommands(NamedTuple):
    """A command that exits on the node's first heartbeat, and a command that plays the bag."""

    wait_for_node: list[str]
    play_bag: list[str]


def get_launch_arguments(share_directory: str) -> list[LaunchArgument]:
    """Return the arguments of vad.launch.py. An argument that is left empty overrides nothing."""
    default_params_file = str(Path(share_directory, 'config', 'vad.yaml'))
    arguments = [
        LaunchArgument('namespace', '', "The node's namespace. Use one for each camera."),
        LaunchArgument(
            'params_file', default_params_file, 'A parameter file. The arguments below override it.'
        ),
        LaunchArgument('use_sim_time', '', 'true to use the time on /clock.'),
    ]
    for topic, description in _INPUT_TOPIC_DESCRIPTIONS.items():
        arguments.append(LaunchArgument(f'{topic}_topic', '', description))
    for name, spec in NodeSettings.get_specs():
        arguments.append(LaunchArgument(name, '', spec.description))
    return arguments


def build_node_config(arguments: Mapping[str, str]) -> NodeLaunchConfig:
    """Return the node's namespace, parameters and remappings, from vad.launch.py's arguments.

    Raises `SettingsError` for an invalid argument, so that it is reported before the node starts.
    """
    params_file = Path(arguments['params_file']).expanduser()
    if not params_file.is_file():
        raise SettingsError(f'params_file: there is no file {params_file}')
    overrides = _collect_setting_overrides(arguments)
    remappings = []
    for topic in _INPUT_TOPIC_DESCRIPTIONS:
        if remapped_topic := arguments[f'{topic}_topic']:
            remappings.append((topic, remapped_topic))
    return NodeLaunchConfig(arguments['namespace'], str(params_file), overrides, remappings)


def _collect_setting_overrides(arguments: Mapping[str, str]) -> dict[str, str]:
    """Return the non-empty launch arguments that are node parameters, as unparsed text by name.

    Raises `SettingsError` if a value is invalid.
    """
    overrides = {}
    for name, spec in NodeSettings.get_specs():
        if not arguments[name]:
            continue
        try:
            spec.parse_value(name, arguments[name])
        except SettingsError as error:
            hint = 'If it was meant for another launch file, include that file in a GroupAction'
            raise SettingsError(f'{error}. {hint}') from error
        overrides[name] = arguments[name]
    return overrides


def build_replay_commands(arguments: Mapping[str, str]) -> ReplayCommands:
    """Return the commands of replay.launch.py: one waits for the node, and one plays the bag."""
    bag_path = Path(arguments['bag']).expanduser().absolute()
    if not bag_path.exists():
        raise SettingsError(f'bag: {bag_path} does not exist')
    output_namespace = _resolve_output_namespace(arguments)

    wait_for_node = ['ros2', 'topic', 'echo', '--once', '--no-daemon']
    wait_for_node += [f'{output_namespace}/status', 'vad_ros/msg/SpeakingStatusArray']

    play_bag = ['ros2', 'bag', 'play', str(bag_path), '--disable-keyboard-controls']
    play_bag += ['--clock', str(_REPLAY_CLOCK_RATE_HZ)]
    play_bag += ['--delay', str(_REPLAY_DELAY_S)]
    play_bag += ['--rate', arguments['rate']]
    # Outputs that are recorded in the bag must not mix with the live node's.
    play_bag.append('--remap')
    for topic in _OUTPUT_TOPICS:
        play_bag.append(f'{output_namespace}/{topic}:=/recorded{output_namespace}/{topic}')
    return ReplayCommands(wait_for_node, play_bag)


def _resolve_output_namespace(arguments: Mapping[str, str]) -> str:
    """Return the absolute namespace of the node's outputs, such as `/robot/left/speaking`.

    `arguments` has the launch arguments by name.
    """
    namespace = arguments.get('namespace', '')
    if not namespace.startswith('/'):
        # An including launch file may have pushed a namespace.
        namespace = f'{arguments.get("ros_namespace", "")}/{namespace}'
    tokens = [token for token in namespace.split('/') if token]
    return '/' + '/'.join([*tokens, 'speaking'])
