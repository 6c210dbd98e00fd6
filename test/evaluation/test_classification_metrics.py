"""AUC and F1 agree with scikit-learn, and the summary aggregates them by person."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, roc_auc_score

from vad_ros import State
from vad_ros.evaluation.blocks import Block, compute_block_auc, compute_block_f1, to_block_arrays
from vad_ros.evaluation.clip_result import ClipResult
from vad_ros.evaluation.metrics import compute_auc, compute_f1
from vad_ros.evaluation.summary import summarize_results

# (label, prediction, probability) tuples. The few distinct probabilities produce many ties.
SAMPLE = st.tuples(st.booleans(), st.booleans(), st.sampled_from([0, 0.2, 0.7, 1]))
BOTH_CLASSES = [(True, True, 0.2), (False, False, 0.2)]


def create_block(label, prediction, probability=0.5, person_id='a'):
    return Block(
        label=label,
        probability=probability,
        state=State.SPEAKING if prediction else State.SILENT,
        is_listener=False,
        age_frames=0,
        person_id=person_id,
        block_index=0,
    )


@given(st.lists(SAMPLE))
def test_block_auc_and_f1_match_scikit_learn(samples):
    blocks = [create_block(*sample) for sample in [*BOTH_CLASSES, *samples]]
    labels, predictions, probabilities = to_block_arrays(blocks)
    assert compute_block_auc(blocks) == pytest.approx(roc_auc_score(labels, probabilities))
    assert compute_block_f1(blocks) == pytest.approx(f1_score(labels, predictions))


@given(st.lists(SAMPLE))
def test_weighted_auc_and_f1_match_scikit_learn(samples):
    labels, predictions, scores = zip(*BOTH_CLASSES, *samples, strict=True)
    weights = np.random.default_rng(0).uniform(0.1, 5, len(labels))
    expected_auc = roc_auc_score(labels, scores, sample_weight=weights)
    expected_f1 = f1_score(labels, predictions, sample_weight=weights)
    assert compute_auc(labels, scores, weights) == pytest.approx(expected_auc)
    assert compute_f1(labels, predictions, weights) == pytest.approx(expected_f1)


def test_undefined_auc_and_f1_are_nan():
    assert math.isnan(compute_auc([True, True], [0.1, 0.9]))
    assert math.isnan(compute_f1([False, False], [False, False]))


def test_mean_f1_excludes_listeners_and_its_interval_spans_the_speakers():
    blocks = [
        create_block(label=True, prediction=True, person_id='a'),
        create_block(label=False, prediction=True, person_id='listener'),
        create_block(label=True, prediction=True, person_id='b'),
        create_block(label=True, prediction=False, person_id='b'),
    ]
    summary = summarize_results([ClipResult('clip', '', blocks)])
    assert summary['overall']['mean_f1'] == pytest.approx(5 / 6)
    assert summary['f1_std'] == pytest.approx(np.std([1, 2 / 3], ddof=1))
    assert summary['intervals']['mean_f1'] == pytest.approx([2 / 3, 1])
    assert summary['overall']['precision'] == pytest.approx(2 / 3)
