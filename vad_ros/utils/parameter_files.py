"""Reading and writing of ROS parameter files."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from vad_ros.core.errors import SettingsError

_ALL_NODES_PATTERN = '/**'


def read_parameter_sections(path: Path) -> dict[str, dict[str, Any]]:
    """Return the parameters in a YAML file, keyed by absolute node name or wildcard pattern."""
    try:
        document = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        single_line_error = ' '.join(str(error).split())
        raise SettingsError(f'{path} is not YAML: {single_line_error}') from error
    return dict(_find_sections(document, node_name=''))


def read_node_parameters(path: Path) -> dict[str, Any]:
    """Return the parameters that a file sets for `vad_node`, including those for all nodes.

    Raise `SettingsError` if there are none, or if the file configures several `vad_node`s.
    """
    sections = read_parameter_sections(path)
    node_names = [name for name in sections if name.endswith('/vad_node')]
    if len(node_names) > 1:
        raise SettingsError(f'{path} has {" and ".join(node_names)}; use a file with one of them')
    parameters: dict[str, Any] = {}
    for section_name in (_ALL_NODES_PATTERN, *node_names):
        parameters.update(sections.get(section_name, {}))
    if not parameters:
        raise SettingsError(f'{path} has no ros__parameters for vad_node')
    return parameters


def write_parameters(
    path: Path, parameters: Mapping[str, Any], node_name: str = '/**/vad_node'
) -> None:
    """Write a parameter file with one section, for `node_name`."""
    lines = [f'{node_name}:', '  ros__parameters:']
    for name, value in parameters.items():
        # JSON quotes every string, so ROS cannot parse a path such as `1` or `on` as another type.
        lines.append(f'    {name}: {json.dumps(value, ensure_ascii=False)}')
    path.write_text('\n'.join(lines) + '\n', encoding='utf-8', errors='surrogateescape')


def _find_sections(subtree: Any, node_name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield (node name, parameters) for each `ros__parameters` key in a parsed YAML `subtree`.

    `node_name` is the path of the keys above `subtree`, such as `/robot`, and is empty at the root.
    """
    if not isinstance(subtree, dict):
        return
    for key, value in subtree.items():
        if key == 'ros__parameters':
            parameters = value if isinstance(value, dict) else {}
            yield node_name, parameters
        else:
            name_segment = str(key).strip('/')
            yield from _find_sections(value, f'{node_name}/{name_segment}')
