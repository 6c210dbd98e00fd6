"""Run the real detector on each training clip, with a model that was not trained on that clip."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vad_ros.core import Settings, State
from vad_ros.core.settings import VISUAL_CUES
from vad_ros.evaluation.blocks import (
    Block,
    build_blocks,
    compute_block_metrics,
    compute_state_fraction,
)
from vad_ros.recordings.corpus import Clip
from vad_ros.training.clip_samples import ClipSamples
from vad_ros.training.cross_validation import assign_folds
from vad_ros.training.feature_replay import (
    FeatureFrame,
    ReplayedDecision,
    create_replay_detector,
    replay_decisions,
)
from vad_ros.training.labels import Labels, get_source_key, is_conversation
from vad_ros.utils.parallel import run_in_parallel


class ClipVariant(NamedTuple):
    """The features and labels of a clip as it was recorded, or of an augmented version of it."""

    labels: Labels
    feature_frames: Sequence[FeatureFrame]


VariantSelector = Callable[[Clip, ClipSamples], Sequence[ClipVariant]]
"""Returns the variants of a clip that are to be replayed."""


class _ReplayInput(NamedTuple):
    source: str
    is_conversation: bool
    variant: ClipVariant


class ReplayResult(NamedTuple):
    """The detector's decisions on one variant of a clip."""

    source: str
    is_conversation: bool
    labels: Labels
    decisions: list[ReplayedDecision]

    def to_blocks(self) -> list[Block]:
        """Return one label and prediction per person per block of 10 frames, for metrics."""
        return build_blocks((replayed.decision for replayed in self.decisions), self.labels)


class OutOfFoldReplay(NamedTuple):
    """Replays each clip with the model of its fold, which was trained on the other folds.

    `samples` is in the order of `clips`, and `model_directories` is indexed by fold.
    """

    clips: Sequence[Clip]
    samples: Sequence[ClipSamples]
    model_directories: Sequence[Path]
    job_count: int

    def iterate_clips(self) -> Iterator[tuple[int, Clip, ClipSamples]]:
        """Yield each clip's fold index, the clip and its samples."""
        return zip(assign_folds(self.clips), self.clips, self.samples, strict=True)

    def replay_variants(
        self, cue_names: tuple[str, ...], select_variants: VariantSelector
    ) -> list[ReplayResult]:
        """Run the detector on recorded features, with only `cue_names` enabled.

        `select_variants` chooses each clip's original or augmented variants. Each non-empty variant
        gives one result, from the model that was trained without the clip's fold.
        """
        inputs_by_fold: dict[int, list[_ReplayInput]] = {}
        for fold, clip, samples in self.iterate_clips():
            fold_inputs = inputs_by_fold.setdefault(fold, [])
            for variant in select_variants(clip, samples):
                if variant.feature_frames:
                    fold_inputs.append(
                        _ReplayInput(get_source_key(clip), is_conversation(samples.labels), variant)
                    )

        tasks = []
        for fold, fold_inputs in inputs_by_fold.items():
            model = str(self.model_directories[fold])
            settings = Settings(model=model, cues=cue_names, box_kind='face', device='cpu')
            tasks.append(functools.partial(_replay_fold, settings, fold_inputs))
        results_by_fold = run_in_parallel('Out of fold', self.job_count, tasks)
        return [result for fold_results in results_by_fold for result in fold_results]

    def compute_metrics(self) -> dict[str, Any]:
        """Return the manifest's `out_of_fold` entry, computed over blocks of 10 frames.

        `sources` has the metrics of all visual cues together, for each directory of the corpus.
        `listeners_called_speaking` has the false-alarm rate on people who never speak in a
        conversation, for all visual cues and for each one alone.
        """
        default_results = self.replay_variants(VISUAL_CUES, select_original)
        blocks_by_source = defaultdict[str, list[Block]](list)
        for result in default_results:
            blocks_by_source[result.source] += result.to_blocks()

        listener_blocks = {'+'.join(VISUAL_CUES): _collect_listener_blocks(default_results)}
        for cue_name in VISUAL_CUES:
            cue_results = self.replay_variants((cue_name,), _select_conversation)
            listener_blocks[cue_name] = _collect_listener_blocks(cue_results)

        return {
            'sources': {
                source: compute_block_metrics(blocks_by_source[source])
                for source in sorted(blocks_by_source)
            },
            'listeners_called_speaking': {
                cue_key: round(compute_state_fraction(blocks, State.SPEAKING), 4)
                for cue_key, blocks in listener_blocks.items()
                if blocks
            },
        }


def select_original(clip: Clip, samples: ClipSamples) -> list[ClipVariant]:
    """Return only the unaugmented variant. `clip` is unused, but `VariantSelector` requires it."""
    return [ClipVariant(samples.labels, samples.original_frames)]


def _select_conversation(clip: Clip, samples: ClipSamples) -> list[ClipVariant]:
    """Return the unaugmented clip if it shows a conversation, or else nothing."""
    if not is_conversation(samples.labels):
        return []
    return select_original(clip, samples)


def _collect_listener_blocks(results: Sequence[ReplayResult]) -> list[Block]:
    """Return the 10-frame blocks of the people who never speak in a conversation clip.

    Other clips are skipped, which excludes sign language users and people who are alone.
    """
    listener_blocks = []
    for result in results:
        if result.is_conversation:
            listener_blocks += [block for block in result.to_blocks() if block.is_listener]
    return listener_blocks


def _replay_fold(settings: Settings, fold_inputs: Sequence[_ReplayInput]) -> list[ReplayResult]:
    """Replay each clip variant of one fold through `settings.model`, and return the decisions."""
    results = []
    with create_replay_detector(settings) as detector:
        for source, is_conversation_clip, variant in fold_inputs:
            decisions = list(replay_decisions(detector, variant.feature_frames))
            results.append(ReplayResult(source, is_conversation_clip, variant.labels, decisions))
    return results
