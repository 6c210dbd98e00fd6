"""The training configuration, and the selection of training clips from a corpus."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vad_ros.core import InputError
from vad_ros.recordings.corpus import Clip
from vad_ros.training.labels import flatten_labels, get_source_key

_CENTISECONDS_PER_SECOND = 100
_MIN_LABELED_DURATION_S = 1  # Of each label, over all sources.
_MIN_STEP_COUNT = 2


@dataclass(frozen=True)
class TrainingConfig:
    """The user's choices for one training run.

    Attributes:
        seed: Seeds every random draw.
        held_out_groups: Groups of clips that are excluded from training.
        step_scale: Multiplies the number of optimizer steps.
        occluded_mouth_sources: Sources in which hands or objects are mostly at the mouth.
    """

    seed: int = 0
    held_out_groups: tuple[str, ...] = ()
    step_scale: float = 1.0
    occluded_mouth_sources: tuple[str, ...] = ()

    def to_manifest(self) -> dict[str, Any]:
        """Return the configuration under the keys that a model's manifest uses."""
        return {
            'seed': self.seed,
            'held_out': self.held_out_groups,
            'effort': self.step_scale,
            'busy': self.occluded_mouth_sources,
        }


def scale_step_count(step_count: int, step_scale: float) -> int:
    """Return `step_count` optimizer steps times `step_scale`, but at least `_MIN_STEP_COUNT`."""
    return max(round(step_count * step_scale), _MIN_STEP_COUNT)


def select_training_clips(
    corpus: Sequence[Clip], config: TrainingConfig, min_group_count: int
) -> tuple[list[Clip], dict[str, Any]]:
    """Return the labeled training clips, and `{source: {'speaking': seconds, 'silent': seconds}}`.

    Clips of `config.held_out_groups` are excluded. A source is a directory of the corpus. Every
    clip of `corpus` is opened, so that an invalid file is reported before the slow work. A
    `min_group_count` of 0 disables the checks of the group count and the labeled durations.
    """
    training_clips = []
    centiseconds_by_source = defaultdict[str, Counter[str]](Counter)
    for clip in corpus:
        labels_by_person = clip.read_annotations().labels
        if '' in labels_by_person:
            raise InputError(f'{clip.labels_path} has labeled rows with an empty person column')
        labels = flatten_labels(labels_by_person)
        frame_rate = clip.open_recording().frame_rate
        if labels and clip.split == 'train' and clip.group not in config.held_out_groups:
            training_clips.append(clip)
            centiseconds_by_source[get_source_key(clip)].update(
                speaking=round(_CENTISECONDS_PER_SECOND * labels.count(True) / frame_rate),
                silent=round(_CENTISECONDS_PER_SECOND * labels.count(False) / frame_rate),
            )

    if min_group_count > 0:
        _check_group_count(training_clips, min_group_count)
        _check_labeled_durations(centiseconds_by_source)

    seconds_by_source = {}
    for source, centiseconds in centiseconds_by_source.items():
        seconds_by_source[source] = {
            label_name: round(duration / _CENTISECONDS_PER_SECOND)
            for label_name, duration in centiseconds.items()
        }
    return training_clips, seconds_by_source


def _check_group_count(clips: Sequence[Clip], min_group_count: int) -> None:
    group_count = len({clip.group for clip in clips})
    if group_count < min_group_count:
        raise InputError(
            f'training needs labelled clips of at least {min_group_count} groups of people for '
            f'cross-validation, but there are {group_count}; add groups, or fine-tune with --from'
        )


def _check_labeled_durations(centiseconds_by_source: Mapping[str, Counter[str]]) -> None:
    """Raise `InputError` if either label totals less than `_MIN_LABELED_DURATION_S`."""
    for label_name in ('speaking', 'silent'):
        centiseconds = sum(counter[label_name] for counter in centiseconds_by_source.values())
        if centiseconds < _MIN_LABELED_DURATION_S * _CENTISECONDS_PER_SECOND:
            raise InputError(
                f'less than {_MIN_LABELED_DURATION_S} s of the training data is labelled '
                f'{label_name}'
            )
