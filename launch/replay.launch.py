"""Play a bag through vad_node on simulated time. It also takes the arguments of vad.launch.py."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
    TimerAction,
)
from launch.event_handlers import OnProcessExit
from launch.launch_description_sources import PythonLaunchDescriptionSource

from launch import Action, LaunchContext, LaunchDescription
from vad_ros.nodes.launch_config import build_replay_commands

SHUTDOWN_DELAY_S = 1.0  # Time for the node to process the last frames after the bag ends.


def create_exit_handler(process_name: str, next_action: Action) -> Callable[..., list[Action]]:
    """Return a handler that runs `next_action` after a successful exit.

    After a failure it raises, which ends the launch with status 1.
    """

    def on_exit(event, context: LaunchContext) -> list[Action]:
        if context.is_shutdown:
            return []
        if event.returncode:
            raise RuntimeError(f'{process_name} failed, so the replay ends')
        return [next_action]

    return on_exit


def create_replay_actions(context: LaunchContext) -> list[Action]:
    """Return actions that wait for the node's heartbeat, play the bag, and then shut down."""
    commands = build_replay_commands(context.launch_configurations)
    delayed_shutdown = TimerAction(
        period=SHUTDOWN_DELAY_S, actions=[Shutdown(reason='the bag has ended')]
    )
    play_bag = ExecuteProcess(
        cmd=commands.play_bag,
        output='screen',
        on_exit=create_exit_handler('ros2 bag play', delayed_shutdown),
    )
    wait_for_node = ExecuteProcess(
        cmd=commands.wait_for_node, on_exit=create_exit_handler('ros2 topic echo', play_bag)
    )
    node_exit_handler = OnProcessExit(
        target_action=lambda action: getattr(action, 'node_executable', '') == 'vad_node',
        on_exit=create_exit_handler('vad_node', Shutdown(reason='vad_node has ended')),
    )
    return [RegisterEventHandler(node_exit_handler), wait_for_node]


def generate_launch_description() -> LaunchDescription:
    node_launch_file = PythonLaunchDescriptionSource(str(Path(__file__).with_name('vad.launch.py')))
    fixed_arguments = [('use_sim_time', 'true'), ('autostart', 'true')]
    actions = [
        DeclareLaunchArgument('bag', description='The bag to play.'),
        DeclareLaunchArgument('rate', default_value='1.0', description='Playback speed.'),
        OpaqueFunction(function=create_replay_actions),
        IncludeLaunchDescription(node_launch_file, launch_arguments=fixed_arguments),
    ]
    return LaunchDescription([GroupAction(actions)])
