"""Start vad_node, configured and active."""

from __future__ import annotations

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, GroupAction, OpaqueFunction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import LifecycleNode
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription
from vad_ros.nodes.launch_config import build_node_config, get_launch_arguments


def create_node_actions(context: LaunchContext) -> list[LifecycleNode]:
    """Return the node's action. Only non-empty launch arguments override the parameter file."""
    config = build_node_config(context.launch_configurations)
    # Settings are passed as text, which the node converts to each setting's type.
    overrides = {
        name: ParameterValue(text, value_type=str) for name, text in config.overrides.items()
    }
    if context.launch_configurations['use_sim_time']:
        use_sim_time = LaunchConfiguration('use_sim_time')
        overrides['use_sim_time'] = ParameterValue(use_sim_time, value_type=bool)
    parameters = [config.params_file]
    if overrides:
        parameters.append(overrides)
    node = LifecycleNode(
        package='vad_ros',
        executable='vad_node',
        name='vad_node',
        namespace=config.namespace,
        parameters=parameters,
        remappings=config.remappings,
        output='screen',
    )
    return [node]


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, default, description in get_launch_arguments(
            get_package_share_directory('vad_ros')
        )
    ]
    # Included launch files share one set of arguments, so a group limits the scope of these.
    group = GroupAction([*declarations, OpaqueFunction(function=create_node_actions)])
    return LaunchDescription([group])
