"""The node's parameters: the detector's settings, and those that concern only ROS."""

from dataclasses import dataclass

from vad_ros.core.settings import MessageSettings, declare_setting


@dataclass(frozen=True, kw_only=True)
class NodeSettings(MessageSettings):
    """One field for each ROS parameter. Times are in seconds."""

    autostart: bool = declare_setting(True, 'Configure and activate without a lifecycle manager.')
    reliability: str = declare_setting(
        'auto',
        "Of the image subscription. 'auto' follows the camera's.",
        choices=('auto', 'reliable', 'best_effort'),
    )
    hri_namespace: str = declare_setting('/humans', 'Where the ROS4HRI topics are.')
    max_latency: float = declare_setting(
        0.3,
        'Seconds of waiting, past detection_wait, after which an image is dropped for a newer one.',
        limits=(0.02, 60),
        live=True,
    )
    input_timeout: float = declare_setting(
        0.7,
        'Seconds without a usable image after which everyone is UNKNOWN.',
        limits=(0.1, 60),
        live=True,
    )
