"""PCA subspace alignment (Fernando et al., ICCV 2013), and a linear SVM in the aligned subspace."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_MIN_STANDARD_DEVIATION = 1e-6  # Avoids dividing by zero for a constant feature.


@dataclass(frozen=True)
class DomainStatistics:
    """The statistics of a set of D-dimensional feature vectors."""

    mean: np.ndarray  # D
    standard_deviation: np.ndarray  # D
    scatter: np.ndarray  # D x D: the mean outer product of the standardized features.

    @classmethod
    def from_features(cls, features: np.ndarray) -> DomainStatistics:
        """Compute the statistics of N x D `features`, in float64."""
        features = features.astype(np.float64)
        mean = features.mean(axis=0)
        standard_deviation = np.maximum(features.std(axis=0), _MIN_STANDARD_DEVIATION)
        standardized = (features - mean) / standard_deviation
        return cls(mean, standard_deviation, standardized.T @ standardized / len(features))

    def standardize_features(self, features: np.ndarray) -> np.ndarray:
        return np.asarray((features - self.mean) / self.standard_deviation)

    def get_principal_basis(self, dimension: int) -> np.ndarray:
        """Return, as columns, the scatter's eigenvectors of the `dimension` largest eigenvalues."""
        return self._eigenvectors[:, :dimension]

    @cached_property
    def _eigenvectors(self) -> np.ndarray:
        """The scatter's eigenvectors as columns, by descending eigenvalue."""
        _, ascending_eigenvectors = np.linalg.eigh(self.scatter)
        return np.asarray(ascending_eigenvectors[:, ::-1])


class SubspaceAlignment:
    """Projects a source and a target domain into the target's principal subspace.

    With principal bases U_S and U_T, the alignment is M = U_S' U_T. Standardized source features S
    become S U_S M, and standardized target features T become T U_T.
    """

    def __init__(self, dimension: int, source: DomainStatistics, target: DomainStatistics) -> None:
        """Align the `source` (training set) PCA basis with the `target` (new person) one.

        `dimension` is the number of principal components that each basis keeps.
        """
        self.source = source
        self.target = target
        source_basis = source.get_principal_basis(dimension)
        self.target_basis = target.get_principal_basis(dimension)
        self._aligned_source_basis = source_basis @ (source_basis.T @ self.target_basis)

    def transform_source(self, features: np.ndarray) -> np.ndarray:
        """Project N x D source `features` into the target's subspace, as N x `dimension`."""
        return np.asarray(self.source.standardize_features(features) @ self._aligned_source_basis)


@dataclass(frozen=True)
class Hyperplane:
    """A linear decision function."""

    weight: np.ndarray
    bias: float

    def compute_score(self, features: np.ndarray) -> np.ndarray:
        """Return the decision value of each feature vector. It is positive for speech."""
        return np.asarray(features @ self.weight + self.bias)


def fit_svm(features: np.ndarray, labels: np.ndarray, svm_c: float) -> Hyperplane:
    """Fit a linear SVM with balanced class weights and the regularization parameter `svm_c`."""
    # Importing scikit-learn takes about a second, which only fitting should cost.
    from sklearn.svm import LinearSVC

    svm = LinearSVC(C=svm_c, dual=False, class_weight='balanced')
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', 'Liblinear failed to converge')
        svm.fit(features, labels)
    return Hyperplane(svm.coef_[0], float(svm.intercept_[0]))


def fit_aligned_svm(
    source_features: np.ndarray, labels: np.ndarray, alignment: SubspaceAlignment, svm_c: float
) -> Hyperplane:
    """Align N x D `source_features` with the target domain, and fit an SVM on them.

    The result takes untransformed target features: it folds the target's standardization and
    projection into the SVM's hyperplane.
    """
    svm = fit_svm(alignment.transform_source(source_features), labels, svm_c)
    weight = alignment.target_basis @ svm.weight / alignment.target.standard_deviation
    return Hyperplane(weight, float(svm.bias - alignment.target.mean @ weight))
