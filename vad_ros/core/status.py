"""The speaking status that the detector reports for each person."""

import math
from dataclasses import dataclass, field
from enum import Enum, IntEnum

from vad_ros.core.boxes import Box


class State(IntEnum):
    """The values of `SpeakingStatus.state`."""

    UNKNOWN = 0
    SILENT = 1
    SPEAKING = 2


class Reason(Enum):
    """Why a state is UNKNOWN: the values of `SpeakingStatus.reason`."""

    NONE = ''
    STARTING = 'starting'
    TOO_SMALL = 'too_small'
    TOO_DARK = 'too_dark'
    TOO_BLURRED = 'too_blurred'
    NO_FACE = 'no_face'
    OUT_OF_VIEW = 'out_of_view'
    UNSURE = 'unsure'
    FROZEN = 'frozen'
    MIXED_CAMERAS = 'mixed_cameras'
    MOUTH_HIDDEN = 'mouth_hidden'
    MOUTH_BUSY = 'mouth_busy'
    PROFILE = 'profile'
    MOVING = 'moving'
    OVERLAP = 'overlap'
    NOT_DETECTED = 'not_detected'
    LOW_FRAME_RATE = 'low_frame_rate'
    OVERLOAD = 'overload'
    ROBOT_SPEAKING = 'robot_speaking'
    NO_INPUT = 'no_input'
    ERROR = 'error'


@dataclass(frozen=True)
class Status:
    """One decision about one person.

    Attributes:
        person_id: The id of the person's track.
        stamp: The stamp of the newest frame that the decision used.
        state: SPEAKING, SILENT or UNKNOWN.
        probability: The probability of speaking, or 0 if no cue had a usable output.
        since: The stamp at which `state` began.
        box: The tracked box, in pixels of the camera image.
        face: The face box, in pixels of the camera image.
        cues: The names of the cues that contributed.
        reason: Why `state` is UNKNOWN.
        direction: The unit vector to the face in the camera's optical frame, or zeros if unknown.
        facing: The probability that the face points at the camera, or NaN if unknown.
        distance: The distance to the face in meters, or NaN if unknown.
        has_floor: Whether the person holds the conversational floor.
        pause_start_stamp: When a speaker's current pause began, or None outside a pause.
        condition: The observation condition (clear mouth, occluded mouth, profile view and so on)
            whose thresholds gave `state`, or empty if there was no usable evidence.
    """

    person_id: str
    stamp: int
    state: State
    probability: float
    since: int
    box: Box
    face: Box
    cues: tuple[str, ...] = ()
    reason: Reason = Reason.NONE
    direction: tuple[float, float, float] = (0.0, 0.0, 0.0)
    # NaN never equals itself, so these two are excluded from comparisons.
    facing: float = field(default=math.nan, compare=False)
    distance: float = field(default=math.nan, compare=False)
    has_floor: bool = False
    pause_start_stamp: int | None = None
    condition: str = ''

    @property
    def last_speech_stamp(self) -> int:
        """For a SPEAKING person, the newest stamp at which speech was detected.

        The state stays SPEAKING during a short pause, so this can be earlier than `stamp`.
        """
        if self.pause_start_stamp is None:
            return self.stamp
        return self.pause_start_stamp
