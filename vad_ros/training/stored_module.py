"""A PyTorch module whose stored tensor names are independent of its attribute names."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch


class StoredModule(torch.nn.Module):
    """Registers each submodule under the name that `stored_names` gives for its attribute.

    PyTorch derives the keys of a state dict, and the tensor names in an ONNX export, from the
    registered names. The values of `stored_names` are therefore part of the model format.
    """

    stored_names: ClassVar[Mapping[str, str]] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        """Set the attribute under its state-dict name in `stored_names`, if it has one."""
        super().__setattr__(self.stored_names.get(name, name), value)

    def __getattr__(self, name: str) -> Any:
        """Look up the attribute under its state-dict name in `stored_names`, if it has one."""
        stored_name = self.stored_names.get(name, name)
        if stored_name != name:
            return getattr(self, stored_name)
        return super().__getattr__(name)
