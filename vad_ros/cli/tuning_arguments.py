"""The arguments with which `evaluate` tunes and compares, and the parameters that it recommends."""

import argparse
import difflib
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vad_ros.cli.arguments import SETTING_SPECS
from vad_ros.cli.input_loading import build_settings
from vad_ros.core import SettingsError
from vad_ros.core.settings import MessageSettings
from vad_ros.model.bundle import load_model

# These depend on the recording and on this machine, so the robot's values may differ. They are
# neither read from a parameter file nor written to one.
_LOCAL_SETTING_NAMES = ('detector', 'box_kind', 'device')
_PATH_SETTING_NAMES = ('model', 'face_model', 'backbone_weights')
_MIN_TYPO_SIMILARITY = 0.8  # The difflib ratio from which an unknown name counts as a typo.


def add_tuning_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group('tuning and comparing')
    group.add_argument(
        '--tune', action='store_true', help='Recommend thresholds and max_pause for the best F1.'
    )
    group.add_argument(
        '--max-false-starts',
        type=_parse_false_start_rate,
        default=math.inf,
        metavar='RATE',
        help='Tune with at most this many false starts per person-minute.',
    )
    group.add_argument(
        '--compare',
        action='append',
        default=[],
        metavar='NAME=VALUE|FILE',
        help='Evaluate again with a changed setting, or with a parameter file. Can be repeated. '
        'Specifying --model twice also compares.',
    )
    parser.set_defaults(other_model=None)  # Receives the second --model.


def _parse_false_start_rate(text: str) -> float:
    rate = float(text)
    if not 0 <= rate < math.inf:
        raise argparse.ArgumentTypeError(f'must be a finite, non-negative number, not {text!r}')
    return rate


def build_comparison_settings(arguments: argparse.Namespace) -> MessageSettings | None:
    """Return the settings for a second evaluation, or `None` if no comparison was requested.

    They are the command line's settings, overridden by a second `--model` and by each `--compare`.
    """
    if arguments.other_model is None and not arguments.compare:
        return None
    overrides = {}
    if arguments.other_model is not None:
        overrides['model'] = arguments.other_model
    for compare_argument in arguments.compare:
        overrides.update(_parse_compare_argument(compare_argument))

    settings = build_settings(arguments)
    comparison_settings = replace(settings, **overrides)
    if comparison_settings == settings:
        raise SettingsError('there is nothing to compare: both sets of settings are identical')
    load_model(comparison_settings.model)  # Report an invalid model before the first evaluation.
    return comparison_settings


def _parse_compare_argument(argument: str) -> dict[str, Any]:
    """Return setting values by name, from the path of a parameter file or from NAME=VALUE.

    A file's settings that depend on the recording or on this machine are ignored.
    """
    if Path(argument).is_file():
        from vad_ros.utils.parameter_files import read_node_parameters

        parameters = read_node_parameters(Path(argument))
        _check_setting_names(parameters)
        return {
            name: value
            for name, value in parameters.items()
            if name in SETTING_SPECS and name not in _LOCAL_SETTING_NAMES
        }

    name, separator, value = argument.partition('=')
    if not separator:
        raise SettingsError(
            f'--compare takes NAME=VALUE or a file, and there is no file {argument}'
        )
    # Also accept a flag's spelling (--max-pause=1) and a launch argument's (max_pause:=1).
    setting_name = name.strip(' :-').lower().replace('-', '_')
    assignment = {setting_name: value}
    _check_setting_names(assignment)
    return assignment


def _check_setting_names(parameters: Mapping[str, Any]) -> None:
    """Raise `SettingsError` for an unknown key that resembles a setting or is the only key.

    Other unknown keys in `parameters` are accepted, because a parameter file also has node
    parameters that are not settings.
    """
    for name in parameters.keys() - SETTING_SPECS.keys():
        similar_names = difflib.get_close_matches(
            str(name), SETTING_SPECS, n=1, cutoff=_MIN_TYPO_SIMILARITY
        )
        if similar_names:
            raise SettingsError(
                f'the detector has no setting {name}; did you mean {similar_names[0]}?'
            )
        if len(parameters) == 1:
            raise SettingsError(f'the detector has no setting {name}')


def build_recommended_parameters(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Return the node parameters for `params.yaml`, or {} if `summary` has no recommendation.

    `summary` is the content of `evaluation.json`. The parameters are the tuned settings, and any
    non-default settings under which those were tuned, except those specific to the recording or to
    this machine.
    """
    recommendation = summary.get('tuning', {}).get('recommended')
    if not recommendation:
        return {}
    parameters = {}
    for name, spec in SETTING_SPECS.items():
        if name in _LOCAL_SETTING_NAMES:
            continue
        value = summary['settings'][name]
        if name in _PATH_SETTING_NAMES:
            value = _make_path_absolute(value)
        if value != spec.default:
            parameters[name] = value
    for name, value in recommendation.items():
        if name in SETTING_SPECS:  # The recommendation also has metrics.
            parameters[name] = value
    return parameters


def _make_path_absolute(value: str) -> str:
    """Return an existing path as an absolute path, and any other value unchanged."""
    if not value:
        return value
    path = Path(value).expanduser()
    return str(path.absolute()) if path.exists() else value
