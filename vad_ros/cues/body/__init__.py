"""The body cue: the dynamic-image method of Shahid, Beyan and Murino, and head and arm motion."""

__all__ = [
    'adaptation',
    'autoencoder',
    'backends',
    'classifier',
    'cue',
    'dynamic_images',
    'frame_buffer',
    'head_trajectory',
    'optical_flow',
    'paper_cue',
    'resnet',
    'subspace_alignment',
    'svm_scorer',
    'window',
]
