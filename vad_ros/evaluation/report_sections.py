"""The comparison and tuning sections, which the terminal output and the HTML report share."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from vad_ros.core.settings import MessageSettings
from vad_ros.evaluation.comparison import build_comparison_table, describe_comparison
from vad_ros.evaluation.formatting import Table
from vad_ros.evaluation.threshold_search import TUNED_SETTING_NAMES
from vad_ros.evaluation.tuning import build_tuning_table, describe_tuning

_DEFAULT_SETTINGS = vars(MessageSettings())


class ReportSection(NamedTuple):
    title: str
    table: Table  # May be empty.
    conclusion: str


def build_report_sections(summary: Mapping[str, Any]) -> list[ReportSection]:
    """Return a section for the `comparison` and for the `tuning` entry of `summary`, if present.

    `summary` is the content of `evaluation.json`.
    """
    sections = []
    if comparison := summary.get('comparison'):
        sections.append(_build_comparison_section(comparison, summary['settings']))
    if tuning := summary.get('tuning'):
        section = ReportSection('Tuning', build_tuning_table(tuning), describe_tuning(tuning))
        sections.append(section)
    return sections


def describe_settings(settings: Mapping[str, Any]) -> str:
    """Return 'name value, ...' for the model, the tunable settings and any non-default setting."""
    changed_names = _find_changed_settings(settings, _DEFAULT_SETTINGS)
    unique_names = dict.fromkeys(['model', *TUNED_SETTING_NAMES, *changed_names])
    return _format_settings(settings, unique_names)


def _build_comparison_section(
    comparison: Mapping[str, Any], first_settings: Mapping[str, Any]
) -> ReportSection:
    """Describe the comparison of evaluation A, with `first_settings`, and evaluation B.

    `comparison` is a result of `compare_results`, with B's settings added under `settings`.
    """
    second_settings = comparison['settings']
    changed_names = _find_changed_settings(first_settings, second_settings)
    first_text = _format_settings(first_settings, changed_names)
    second_text = _format_settings(second_settings, changed_names)
    verdict = describe_comparison(comparison, 'B')
    return ReportSection(
        title='Comparison',
        table=build_comparison_table(comparison, ('Compared', 'A', 'B')),
        conclusion=f'A has {first_text}. B has {second_text}. {verdict}',
    )


def _find_changed_settings(settings: Mapping[str, Any], reference: Mapping[str, Any]) -> list[str]:
    """Return the names in `reference` whose value differs in `settings`."""
    return [name for name, value in reference.items() if settings[name] != value]


def _format_settings(settings: Mapping[str, Any], names: Iterable[str]) -> str:
    return ', '.join(f'{name} {_format_setting_value(settings[name])}' for name in names)


def _format_setting_value(value: object) -> str:
    """Format a value for display. An empty string means that the setting uses its default."""
    if isinstance(value, tuple):
        return '+'.join(value)
    if value == '':
        return 'default'
    return str(value)
