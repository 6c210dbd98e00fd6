"""Infrastructure with no domain logic: files, caches, executors, scheduling and ONNX sessions."""

__all__ = [
    'async_executor',
    'cache',
    'filesystem',
    'onnx_session',
    'parallel',
    'parameter_files',
    'pretrained_weights',
    'process',
    'scheduling',
]
