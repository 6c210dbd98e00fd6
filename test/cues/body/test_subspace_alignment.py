"""Subspace alignment and the aligned SVM, compared with skada and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from vad_ros.cues.body.subspace_alignment import (
    DomainStatistics,
    SubspaceAlignment,
    fit_aligned_svm,
)

FEATURE_COUNT = 12
SUBSPACE_DIMENSION = 5


def project_target(alignment, features):
    """Return the target features in the target's subspace, which the product folds into the SVM."""
    return alignment.target.standardize_features(features) @ alignment.target_basis


def generate_domain(random_generator, sample_count):
    """Return Gaussian samples with a random covariance and mean."""
    samples = random_generator.normal(size=(sample_count, FEATURE_COUNT))
    mixing_matrix = random_generator.normal(size=(FEATURE_COUNT, FEATURE_COUNT))
    return samples @ mixing_matrix + random_generator.normal(size=FEATURE_COUNT)


def generate_source_and_target(seed):
    random_generator = np.random.default_rng(seed)
    source = generate_domain(random_generator, 90)
    target = generate_domain(random_generator, 60)
    return source, target


def align_domains(source, target):
    return SubspaceAlignment(
        SUBSPACE_DIMENSION,
        DomainStatistics.from_features(source),
        DomainStatistics.from_features(target),
    )


@pytest.mark.parametrize('seed', range(3))
def test_alignment_matches_skada(seed):
    skada = pytest.importorskip('skada')
    source, target = generate_source_and_target(seed)
    alignment = align_domains(source, target)
    actual = np.vstack([alignment.transform_source(source), project_target(alignment, target)])

    # skada centers the domains but does not scale them.
    standardized = [StandardScaler().fit_transform(domain) for domain in (source, target)]
    domain_ids = np.repeat([1, -1], [len(source), len(target)])
    adapter = skada.SubspaceAlignmentAdapter(n_components=SUBSPACE_DIMENSION)
    expected = adapter.fit_transform(np.vstack(standardized), sample_domain=domain_ids)

    # The sign of each eigenvector is arbitrary.
    column_signs = np.sign((actual * expected).sum(axis=0))
    np.testing.assert_allclose(actual * column_signs, expected, atol=1e-8)


@given(st.integers(0, 1000))
def test_folded_hyperplane_matches_scikit_learn_on_transformed_features(seed):
    source, target = generate_source_and_target(seed)
    labels = (source[:, 0] > source[:, 0].mean()).astype(int)
    alignment = align_domains(source, target)
    reference_svm = LinearSVC(C=0.1, dual=False, class_weight='balanced')
    reference_svm.fit(alignment.transform_source(source), labels)

    hyperplane = fit_aligned_svm(source, labels, alignment, 0.1)

    np.testing.assert_allclose(
        hyperplane.compute_score(target),
        reference_svm.decision_function(project_target(alignment, target)),
        atol=1e-8,
    )
