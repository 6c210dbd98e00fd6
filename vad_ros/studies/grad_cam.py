"""Grad-CAM (Selvaraju et al., ICCV 2017), drawn on the middle frame of a window as in the paper."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
import torch

from vad_ros.cues.body.resnet import Backbone
from vad_ros.cues.body.window import BodyWindow
from vad_ros.studies.dataset import DYNAMIC_IMAGE_SUFFIX, compute_primitive_images
from vad_ros.studies.methods import PRIMITIVE_TITLES, SoftmaxHead

_IMAGE_BLEND_WEIGHT = 0.55
_HEATMAP_BLEND_WEIGHT = 0.45
_TITLE_HEIGHT_PX = 24
_BORDER_PX = 2
_TITLE_ORIGIN_PX = (4, 17)
_TITLE_FONT_SCALE = 0.5
_BORDER_COLOR = (24, 24, 24)
_TITLE_COLOR = (230, 230, 230)


def compute_activation_maps(backbone: Backbone, image: np.ndarray) -> np.ndarray:
    """Return the output of the backbone's last convolutional stage, as (rows, columns, 2048)."""
    activations = []
    hook = backbone.resnet.layer4.register_forward_hook(
        lambda _module, _inputs, output: activations.append(output)
    )
    backbone(torch.from_numpy(image[None]))
    hook.remove()
    return np.asarray(activations[0][0].permute(1, 2, 0).numpy())


def compute_heatmap(activation_maps: np.ndarray, head: SoftmaxHead, label: int) -> np.ndarray:
    """Return the Grad-CAM map of `label` (1 speaking, 0 silent): (rows, columns), from 0 to 1.

    The map is ReLU(sum over k of alpha_k A_k), where A_k is a channel of `activation_maps`. `head`
    is a two-layer perceptron on the spatial mean of A, so alpha is the gradient of its logit with
    respect to that mean.
    """
    is_unit_active = head.fc1(activation_maps.mean(axis=(0, 1))) > 0
    hidden_gradient = np.where(is_unit_active, head.output_layer.weight[:, 0], 0)
    alpha = head.fc1.weight @ hidden_gradient
    if label == 0:
        alpha = -alpha  # The head has one logit, for speaking.
    heatmap = np.maximum(activation_maps @ alpha, 0)
    return np.asarray(heatmap / max(heatmap.max(), 1e-12))


def render_grad_cam_grid(
    labeled_windows: Sequence[tuple[int, BodyWindow]],
    heads: Mapping[str, SoftmaxHead],
    backbone_weights: str,
) -> np.ndarray:
    """Return a BGR image with a row for each `(label, window)`, and a heatmap column per head.

    `label` is 1 if speaking and 0 if silent. `heads` maps each primitive (type of network input
    image) to its trained classifier. `backbone_weights` is the path of the ResNet50 weights, or
    empty for the default.
    """
    backbone = Backbone(backbone_weights)
    rows = [_render_row(backbone, heads, window, label) for label, window in labeled_windows]
    return np.vstack(rows)


def _render_row(
    backbone: Backbone, heads: Mapping[str, SoftmaxHead], window: BodyWindow, label: int
) -> np.ndarray:
    """Return a BGR strip: the window's middle frame, then that frame with each Grad-CAM heatmap.

    `heads` maps each primitive (type of network input image) to its trained classifier. If a
    primitive has several images, the middle one is used. `label` is 1 if speaking and 0 if silent.
    """
    cell_size = (window.geometry.image_size, window.geometry.image_size)
    middle_frame = window.frames[len(window.frames) // 2]
    rgb_crop = middle_frame.crop_region(window.geometry.get_upper_body_box(window.face), cell_size)
    bgr_crop = rgb_crop[..., ::-1].copy()

    images_by_primitive: dict[str, list[np.ndarray]] = {}
    for method in {primitive.removesuffix(DYNAMIC_IMAGE_SUFFIX) for primitive in heads}:
        images_by_primitive.update(compute_primitive_images(window, method))

    cells = [_add_title(bgr_crop, 'Labelled speaking' if label == 1 else 'Labelled silent')]
    for primitive, title in PRIMITIVE_TITLES.items():
        if primitive not in heads:
            continue
        images = images_by_primitive[primitive]
        activation_maps = compute_activation_maps(backbone, images[len(images) // 2])
        heatmap = cv2.resize(compute_heatmap(activation_maps, heads[primitive], label), cell_size)
        colors = cv2.applyColorMap((255 * heatmap).astype(np.uint8), cv2.COLORMAP_JET)
        blended = cv2.addWeighted(bgr_crop, _IMAGE_BLEND_WEIGHT, colors, _HEATMAP_BLEND_WEIGHT, 0)
        cells.append(_add_title(blended, title))
    return np.hstack(cells)


def _add_title(image: np.ndarray, title: str) -> np.ndarray:
    """Return `image` inside a border, with `title` above it."""
    borders_px = (_TITLE_HEIGHT_PX, _BORDER_PX, _BORDER_PX, _BORDER_PX)
    cell = cv2.copyMakeBorder(image, *borders_px, cv2.BORDER_CONSTANT, value=_BORDER_COLOR)
    font = cv2.FONT_HERSHEY_SIMPLEX
    cv2.putText(
        cell, title, _TITLE_ORIGIN_PX, font, _TITLE_FONT_SCALE, _TITLE_COLOR, 1, cv2.LINE_AA
    )
    return cell
