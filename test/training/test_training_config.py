"""The stored form of the training configuration."""

from vad_ros.training.config import TrainingConfig


def test_config_is_stored_under_released_manifest_keys():
    config = TrainingConfig(
        seed=7, held_out_groups=('group',), step_scale=0.5, occluded_mouth_sources=('source',)
    )
    expected_entry = {'seed': 7, 'held_out': ('group',), 'effort': 0.5, 'busy': ('source',)}
    assert config.to_manifest() == expected_entry
