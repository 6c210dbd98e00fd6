"""Declare `NodeSettings` as ROS parameters."""

import difflib
import itertools
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node
from rclpy.parameter import Parameter

from vad_ros.core import SettingsError
from vad_ros.core.settings import SettingSpec
from vad_ros.nodes.settings import NodeSettings
from vad_ros.utils.parameter_files import read_parameter_sections

SETTING_SPECS = dict(NodeSettings.get_specs())

_DEFAULT_SECTION = '/vad_node'
_MIN_TYPO_SIMILARITY = 0.8  # An unknown name that is this similar to a setting's is an error.
# The command line is searched for the rule, because remapping a topic to its own name has no
# effect that the node could observe.
_AUDIO_REMAPPING_PATTERN = re.compile(r'(\w+:)?audio:=')


def declare_settings(node: Node) -> NodeSettings:
    """Declare each setting as a ROS parameter with the user's value, and return the settings.

    Remapping the `audio` topic on the command line also enables audio-based detection (the voice
    cue). Raises `SettingsError` for an invalid value or a probably misspelled name.
    """
    overrides = _collect_overrides(node)
    _check_unknown_parameters(node, overrides.keys() - SETTING_SPECS.keys() - {'use_sim_time'})
    settings = NodeSettings(
        **{name: value for name, value in overrides.items() if name in SETTING_SPECS}
    )
    if any(_AUDIO_REMAPPING_PATTERN.match(argument) for argument in sys.argv):
        settings = settings.enable_voice_cue()
    for name, spec in SETTING_SPECS.items():
        value = getattr(settings, name)
        if isinstance(value, tuple):
            value = list(value)
        node.declare_parameter(name, value, _create_descriptor(spec), ignore_override=True)
    return settings


def _collect_overrides(node: Node) -> dict[str, Any]:
    """Return the user's parameter values by name, including those that ROS would ignore.

    ROS ignores the `/vad_node` section of a parameter file if the node has another namespace or
    name. That section's values are added at lower priority, and a `use_sim_time` value among them
    is set on `node` immediately.
    """
    # rclpy has no public access to the overrides of undeclared parameters, such as misspelled ones.
    overrides = {name: parameter.value for name, parameter in node._parameter_overrides.items()}
    for name, value in _read_unmatched_sections(node).items():
        if name in overrides:
            continue
        overrides[name] = value
        if name == 'use_sim_time':
            node.set_parameters([Parameter(name, value=value)])
    return overrides


def _check_unknown_parameters(node: Node, unknown_names: Iterable[str]) -> None:
    """Raise `SettingsError` for a probable typo, and warn of any other unknown name."""
    for name in unknown_names:
        similar_names = difflib.get_close_matches(
            name, SETTING_SPECS, n=1, cutoff=_MIN_TYPO_SIMILARITY
        )
        if similar_names:
            raise SettingsError(f'there is no parameter {name}; did you mean {similar_names[0]}?')
        node.get_logger().warning(f'Ignoring the unknown parameter {name}')


def _read_unmatched_sections(node: Node) -> dict[str, Any]:
    """Return the parameter values in the `/vad_node` sections that ROS did not apply to `node`.

    ROS ignores that section of a `--params-file` if the node has another namespace or name. A file
    that also has a section for this node is skipped. A file that has only sections for this node in
    other namespaces causes a warning.
    """
    values: dict[str, Any] = {}
    node_name = node.get_fully_qualified_name()
    section_suffixes = (_DEFAULT_SECTION, f'/{node.get_name()}')
    for flag, path in itertools.pairwise(sys.argv):
        if flag != '--params-file':
            continue
        sections = read_parameter_sections(Path(path))
        candidate_names = [name for name in sections if name.endswith(section_suffixes)]
        is_matched = any(_is_section_match(name, node_name) for name in candidate_names)
        if is_matched or not candidate_names:
            continue
        if _DEFAULT_SECTION in candidate_names:
            values.update(sections[_DEFAULT_SECTION])
        else:
            node.get_logger().warning(
                f'{path} has parameters for {candidate_names[0]}, and none for {node_name}'
            )
    return values


def _is_section_match(section_name: str, node_name: str) -> bool:
    """Return whether a parameter file's section applies to the fully qualified `node_name`.

    In `section_name`, `*` matches one name token, and `**` any number of tokens.
    """
    pattern = re.escape(section_name).replace(r'/\*\*', r'(/\w+)*').replace(r'\*', r'\w+')
    return re.fullmatch(pattern, node_name) is not None


def _create_descriptor(spec: SettingSpec) -> ParameterDescriptor:
    """Return a descriptor with the setting's description, choices, mutability and range."""
    # Dynamic typing accepts 1 for 1.0, and 0 for '0'. `SettingSpec.parse_value` rejects the rest.
    descriptor = ParameterDescriptor(description=spec.description, dynamic_typing=True)
    constraints = []
    if spec.choices:
        constraints.append(f'One of: {", ".join(spec.choices)}.')
    constraints.append('Can change at any time.' if spec.live else 'Can change while unconfigured.')
    descriptor.additional_constraints = ' '.join(constraints)
    if spec.limits:
        minimum, maximum = spec.limits
        if isinstance(spec.default, int):
            descriptor.integer_range = [
                IntegerRange(from_value=int(minimum), to_value=int(maximum), step=1)
            ]
        else:
            descriptor.floating_point_range = [
                FloatingPointRange(from_value=float(minimum), to_value=float(maximum))
            ]
    return descriptor
