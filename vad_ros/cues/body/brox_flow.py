"""Optical flow between two frames by Brox, Bruhn, Papenberg and Weickert (ECCV 2004).

With Psi(s) = sqrt(s + epsilon^2), and gray levels from 0 to 255, the flow w = (u, v) minimizes

    Psi(|I2(x + w) - I1(x)|^2 + gamma |grad I2(x + w) - grad I1(x)|^2) + alpha Psi(|grad w|^2)

The solver runs from coarse to fine. It warps once on each pyramid level, and solves for the flow
increment by red-black successive over-relaxation (SOR).
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

# The parameters of Shahid, Beyan and Murino (ICIAP 2019).
_SMOOTHNESS_WEIGHT = 80.0  # alpha
_GRADIENT_CONSTANCY_WEIGHT = 5.0  # gamma
_PRESMOOTHING_SIGMA_PX = 0.9

_PYRAMID_SCALE = 0.75
_MIN_PYRAMID_SIDE_PX = 16
_FIXED_POINT_ITERATION_COUNT = 3
_SOR_ITERATION_COUNT = 8
_SOR_RELAXATION_FACTOR = 1.85
_EPSILON = 1e-3
_DERIVATIVE_KERNEL = np.array([[1, -8, 0, 8, -1]], np.float32) / 12


class _Constraint(NamedTuple):
    """A linearized constancy assumption at each pixel: a * du + b * dv + c = 0."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray


class _MotionTensor(NamedTuple):
    """The products of the constraints' coefficients, summed over the constraints."""

    aa: np.ndarray
    ab: np.ndarray
    bb: np.ndarray
    ac: np.ndarray
    bc: np.ndarray


class _EdgeWeights(NamedTuple):
    """The smoothness weights between neighboring pixels of an H x W image."""

    horizontal: np.ndarray  # H x (W - 1)
    vertical: np.ndarray  # (H - 1) x W


class _ComponentEquation(NamedTuple):
    """The linear equation at each pixel for one flow component, which is updated in place."""

    component: np.ndarray
    other_component: np.ndarray
    diagonal: np.ndarray
    right_hand_side: np.ndarray


def compute_brox_flow(previous_image: np.ndarray, next_image: np.ndarray) -> np.ndarray:
    """Return the H x W x 2 flow in pixels, as (x, y), between two grayscale images."""
    pyramid = _build_pyramid(previous_image, next_image)
    flow = np.zeros_like(pyramid[-1])
    for image_pair in reversed(pyramid):
        level_size = image_pair.shape[1::-1]
        flow_scale = np.divide(level_size, flow.shape[1::-1]).astype(np.float32)
        flow = cv2.resize(flow, level_size) * flow_scale
        previous_level, next_level = cv2.split(image_pair)
        flow = _refine_flow(previous_level, next_level, flow)
    return flow


def _build_pyramid(previous_image: np.ndarray, next_image: np.ndarray) -> list[np.ndarray]:
    """Return the smoothed image pair as two-channel arrays of decreasing size."""
    image_pair = np.dstack([previous_image, next_image]).astype(np.float32)
    pyramid = [cv2.GaussianBlur(image_pair, (0, 0), _PRESMOOTHING_SIGMA_PX)]
    while min(pyramid[-1].shape[:2]) * _PYRAMID_SCALE >= _MIN_PYRAMID_SIDE_PX:
        next_level = cv2.resize(
            pyramid[-1], None, fx=_PYRAMID_SCALE, fy=_PYRAMID_SCALE, interpolation=cv2.INTER_AREA
        )
        pyramid.append(next_level)
    return pyramid


def _refine_flow(
    previous_image: np.ndarray, next_image: np.ndarray, initial_flow: np.ndarray
) -> np.ndarray:
    """Warp `next_image` by `initial_flow`, and return the improved H x W x 2 flow at this scale.

    (u, v) is the flow, and (u0, v0) its initial value. Each constraint is a linearized constancy
    assumption a * (u - u0) + b * (v - v0) + c = 0, and `tensor` sums the products of a, b and c.
    """
    rows, columns = np.indices(previous_image.shape, np.float32)
    u0, v0 = cv2.split(initial_flow)
    x = columns + u0
    y = rows + v0
    is_inside = (x >= 0) & (x <= columns.max()) & (y >= 0) & (y <= rows.max())
    warped_image = cv2.remap(next_image, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    constraints = _linearize_constraints(previous_image, warped_image)
    tensor = _compute_motion_tensor(constraints)
    checkerboard = np.asarray((rows + columns) % 2, np.float32)

    u = u0.copy()
    v = v0.copy()
    for _ in range(_FIXED_POINT_ITERATION_COUNT):
        # Fixing the robust weights at the current flow makes the equations linear.
        squared_error = sum((a * (u - u0) + b * (v - v0) + c) ** 2 for a, b, c in constraints)
        data_weight = np.where(is_inside, 1 / np.sqrt(squared_error + _EPSILON**2), 0)
        edge_weights = _compute_edge_weights(u, v)
        edge_weight_sum = _sum_neighbors(np.ones_like(u), edge_weights)
        u_equation = _ComponentEquation(
            component=u,
            other_component=v,
            diagonal=edge_weight_sum + data_weight * tensor.aa,
            right_hand_side=data_weight * (tensor.aa * u0 + tensor.ab * v0 - tensor.ac),
        )
        v_equation = _ComponentEquation(
            component=v,
            other_component=u,
            diagonal=edge_weight_sum + data_weight * tensor.bb,
            right_hand_side=data_weight * (tensor.ab * u0 + tensor.bb * v0 - tensor.bc),
        )
        coupling = data_weight * tensor.ab
        _solve_by_sor((u_equation, v_equation), coupling, edge_weights, checkerboard)
    return np.dstack([u, v])


def _linearize_constraints(
    previous_image: np.ndarray, warped_image: np.ndarray
) -> list[_Constraint]:
    """Return the constancy constraints on the brightness, the x gradient and the y gradient.

    As in Brox et al., `i_x` and `i_y` are image derivatives, and `i_z` is the temporal difference.
    """
    i_x, i_y = _compute_gradient((previous_image + warped_image) / 2)
    i_z = warped_image - previous_image
    i_xx, i_xy = _compute_gradient(i_x)
    _, i_yy = _compute_gradient(i_y)
    i_xz, i_yz = _compute_gradient(i_z)
    weight = np.float32(_GRADIENT_CONSTANCY_WEIGHT**0.5)
    return [
        _Constraint(i_x, i_y, i_z),
        _Constraint(weight * i_xx, weight * i_xy, weight * i_xz),
        _Constraint(weight * i_xy, weight * i_yy, weight * i_yz),
    ]


def _compute_motion_tensor(constraints: Sequence[_Constraint]) -> _MotionTensor:
    """Return the per-pixel products of the coefficients, summed over `constraints`.

    Each constraint is a * du + b * dv + c = 0, for the flow increment (du, dv).
    """
    return _MotionTensor(
        aa=np.asarray(sum(constraint.a * constraint.a for constraint in constraints)),
        ab=np.asarray(sum(constraint.a * constraint.b for constraint in constraints)),
        bb=np.asarray(sum(constraint.b * constraint.b for constraint in constraints)),
        ac=np.asarray(sum(constraint.a * constraint.c for constraint in constraints)),
        bc=np.asarray(sum(constraint.b * constraint.c for constraint in constraints)),
    )


def _compute_edge_weights(u: np.ndarray, v: np.ndarray) -> _EdgeWeights:
    """Return the robust smoothness weights, which are low where the flow (u, v) has an edge."""
    squared_gradient = np.square([*np.gradient(u), *np.gradient(v)]).sum(0)
    pixel_weights = _SMOOTHNESS_WEIGHT / np.sqrt(squared_gradient + _EPSILON**2)
    return _EdgeWeights(
        horizontal=(pixel_weights[:, 1:] + pixel_weights[:, :-1]) / 2,
        vertical=(pixel_weights[1:] + pixel_weights[:-1]) / 2,
    )


def _solve_by_sor(
    equations: Sequence[_ComponentEquation],
    coupling: np.ndarray,
    edge_weights: _EdgeWeights,
    checkerboard: np.ndarray,
) -> None:
    """Solve for the two flow components in place, by red-black successive over-relaxation.

    `coupling` is each pixel's coefficient of the other component. `edge_weights` are the smoothness
    weights between neighbors. `checkerboard` is 1 at the red pixels and 0 at the black ones.
    """
    red_step_sizes = _SOR_RELAXATION_FACTOR * checkerboard
    black_step_sizes = _SOR_RELAXATION_FACTOR * (1 - checkerboard)
    for _ in range(_SOR_ITERATION_COUNT):
        for step_sizes in (red_step_sizes, black_step_sizes):
            for component, other_component, diagonal, right_hand_side in equations:
                neighbor_sum = _sum_neighbors(component, edge_weights)
                solution = (neighbor_sum + right_hand_side - coupling * other_component) / diagonal
                component += step_sizes * (solution - component)


def _compute_gradient(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the x and y derivatives of `image`, by fourth-order central differences."""
    gradient_x = cv2.filter2D(image, -1, _DERIVATIVE_KERNEL, borderType=cv2.BORDER_REPLICATE)
    gradient_y = cv2.filter2D(image, -1, _DERIVATIVE_KERNEL.T, borderType=cv2.BORDER_REPLICATE)
    return gradient_x, gradient_y


def _sum_neighbors(values: np.ndarray, edge_weights: _EdgeWeights) -> np.ndarray:
    """Return the sum of each pixel's four neighbors, weighted by the edges to them."""
    neighbor_sum = np.zeros_like(values)
    np.multiply(edge_weights.horizontal, values[:, 1:], out=neighbor_sum[:, :-1])
    left_terms: np.ndarray = edge_weights.horizontal * values[:, :-1]
    lower_terms: np.ndarray = edge_weights.vertical * values[1:]
    upper_terms: np.ndarray = edge_weights.vertical * values[:-1]
    neighbor_sum[:, 1:] += left_terms
    neighbor_sum[:-1] += lower_terms
    neighbor_sum[1:] += upper_terms
    return neighbor_sum
