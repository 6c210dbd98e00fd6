"""The mapping between `MouthNetworkConfig` and its manifest entry."""

from vad_ros.cues.mouth.network import MouthNetworkConfig


def test_config_maps_to_stored_manifest_keys():
    entry = {
        'planes': 5,
        'scalars': 2,
        'speaking_planes': 3,
        'widths': (8, 16),
        'strides': (2, 1),
        'memory': 24,
        'view_widths': (4, 12),
        'views': ('uncovered', 'face'),
        'motion_views': ('free',),
    }
    config = MouthNetworkConfig(
        plane_count=5,
        scalar_count=2,
        speaking_plane_count=3,
        channel_counts=(8, 16),
        strides=(2, 1),
        hidden_size=24,
        quality_channel_counts=(4, 12),
        appearance_quality_heads=('uncovered', 'face'),
        motion_quality_heads=('free',),
    )
    assert MouthNetworkConfig.from_manifest({'mouth': entry}) == config
    assert config.to_manifest_entry() == entry
