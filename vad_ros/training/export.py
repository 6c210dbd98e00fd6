"""Export networks to ONNX, and quantize the backbone to int8."""

import io
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime import quantization

from vad_ros.cues.body.resnet import Backbone

# Both versions are old enough for any ONNX Runtime that has wheels for Python 3.10.
_OPSET_VERSION = 13
_IR_VERSION = 7
_BATCH_AXIS_NAME = 'people'
_BACKBONE_INPUT_NAME = 'images'
_BACKBONE_OUTPUT_NAME = 'features'


def export_onnx(
    network: torch.nn.Module, example_inputs: dict[str, torch.Tensor], output_names: Sequence[str]
) -> bytes:
    """Return `network` as an ONNX model whose inputs and outputs have a dynamic batch axis."""
    buffer: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')
        torch.onnx.export(
            network,
            tuple(example_inputs.values()),
            buffer,
            input_names=list(example_inputs),
            output_names=list(output_names),
            dynamic_axes={name: {0: _BATCH_AXIS_NAME} for name in (*example_inputs, *output_names)},
            opset_version=_OPSET_VERSION,
            dynamo=False,
        )
    return bytes(buffer.getvalue())


class _CalibrationImageReader(quantization.CalibrationDataReader):
    """Feeds images to the quantizer, one per batch."""

    def __init__(self, images: Sequence[np.ndarray]) -> None:
        self._batches = ({_BACKBONE_INPUT_NAME: image[None]} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        """Return the next batch by ONNX input name, or `None` after the last one."""
        return next(self._batches, None)


def quantize_backbone(calibration_images: Sequence[np.ndarray], weights_path: str = '') -> bytes:
    """Return ResNet50 as an int8 ONNX model, with activation ranges from `calibration_images`.

    `weights_path` is the float weights file. If it is empty, the hub's ImageNet weights are used.
    """
    example_inputs = {_BACKBONE_INPUT_NAME: torch.from_numpy(calibration_images[0][None])}
    float_model = export_onnx(Backbone(weights_path), example_inputs, [_BACKBONE_OUTPUT_NAME])
    with tempfile.TemporaryDirectory() as temporary_directory:
        float_path = Path(temporary_directory, 'float.onnx')
        preprocessed_path = Path(temporary_directory, 'preprocessed.onnx')
        quantized_path = Path(temporary_directory, 'quantized.onnx')
        onnx.save(onnx.load_from_string(float_model), float_path)
        quantization.quant_pre_process(float_path, preprocessed_path, skip_symbolic_shape=True)
        quantization.quantize_static(
            preprocessed_path,
            quantized_path,
            _CalibrationImageReader(calibration_images),
            quant_format=quantization.QuantFormat.QOperator,
            op_types_to_quantize=['Conv', 'Relu', 'Add', 'MaxPool'],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            # Without VNNI, x86 adds pairs of 8-bit products in 16 bits. 7-bit weights cannot
            # saturate that, so every CPU computes the same features.
            reduce_range=True,
            extra_options={'CalibMovingAverage': True, 'CalibMovingAverageConstant': 0.1},
        )
        model = onnx.load(quantized_path)
    _remove_unused_opsets(model)
    model.ir_version = _IR_VERSION
    return bytes(model.SerializeToString())


def _remove_unused_opsets(model: onnx.ModelProto) -> None:
    """Remove the operator sets that no node uses, some of which older runtimes reject."""
    used_domains = {node.domain for node in model.graph.node}
    unused_opsets = [opset for opset in model.opset_import if opset.domain not in used_domains]
    for opset in unused_opsets:
        model.opset_import.remove(opset)
