"""The cue types in the order in which they predict, strongest first.

The first is the primary cue. Its observation conditions select the fusion weights of all cues.
"""

from typing import Any

from vad_ros.cues.base import Cue
from vad_ros.cues.body.cue import BodyCue
from vad_ros.cues.mouth.cue import MouthCue
from vad_ros.cues.voice.cue import VoiceCue

CUE_TYPES: tuple[type[Cue[Any]], ...] = (MouthCue, BodyCue, VoiceCue)
PRIMARY_CUE_NAME = CUE_TYPES[0].name
