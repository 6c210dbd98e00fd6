"""The immutable output of tracking: a frame and a snapshot of each track in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vad_ros.core import MILLISECOND, Box, Frame, Reason
from vad_ros.faces.face_tracker import FaceTrajectory
from vad_ros.faces.head_motion import HeadMotion
from vad_ros.faces.head_pose import UNKNOWN_HEAD_POSE, HeadPose
from vad_ros.tracking.box_motion import BoxMotion

# Head motion is sampled on the first frame at least this long after the previous sample, which
# gives 10 to 19 samples per second.
MIN_SAMPLING_INTERVAL_NS = 52 * MILLISECOND
# Head motion is not estimated across a longer interval.
MAX_SAMPLING_INTERVAL_NS = 210 * MILLISECOND
# With more tracks than this, each track gets fewer face searches and fewer body windows.
THROTTLE_PERSON_COUNT = 4


@dataclass(frozen=True, eq=False, slots=True)
class TrackSnapshot:
    """The state of one track at one frame. Boxes are in pixels of the upright frame.

    Snapshots are compared and hashed by identity, so they can key a mapping within one frame.
    Use `generation` to associate snapshots across frames.

    Attributes:
        person_id: The published id. Re-identification can change it within a generation.
        generation: Identifies an uninterrupted history of one track. It changes whenever earlier
            measurements become invalid, and is never reused within one pipeline.
        state_start_stamp: The stamp at which this generation started.
        box: The person box, or the face box if the detector reports faces.
        face: The tracked face box, or an estimate from `box` while no face is tracked.
        invalid_reason: Why the track cannot be classified, or `Reason.NONE`.
        is_tentative: Whether `person_id` awaits re-identification and must not be published.
        head_motion: The motion since the previous sample, if it was estimated on this frame.
        head_pose: The smoothed head yaw.
        face_detection_stamp: The stamp of the newest detection of the tracked face, or None
            while no face is tracked.
        face_search_stamp: The stamp of the newest face search in the person box, if any.
        face_trajectory: The recent displacement of the tracked face, if there is one.
        box_motion: The constant-velocity model of the detector's box.
    """

    person_id: str
    generation: int
    state_start_stamp: int
    box: Box
    face: Box
    invalid_reason: Reason = Reason.NONE
    is_tentative: bool = False
    head_motion: HeadMotion | None = None
    head_pose: HeadPose = UNKNOWN_HEAD_POSE
    face_detection_stamp: int | None = None
    face_search_stamp: int | None = None
    face_trajectory: FaceTrajectory | None = None
    box_motion: BoxMotion | None = None

    @property
    def has_tracked_face(self) -> bool:
        """Whether `face` comes from a face tracker rather than from an estimate."""
        return self.face_detection_stamp is not None

    def estimate_past_face_box(self, stamp: int) -> Box:
        """Return `face` translated to its position at `stamp`, up to about 2 s in the past."""
        if self.face_trajectory is not None:
            dx, dy = self.face_trajectory.compute_displacement_since(stamp)
            return self.face.translate(-dx, -dy)
        if self.box_motion is not None:
            earlier_box = self.box_motion.predict_box(stamp)
            return self.face.translate(earlier_box.x - self.box.x, earlier_box.y - self.box.y)
        return self.face


class TrackedFrame(NamedTuple):
    """An upright frame and the tracks in it.

    Attributes:
        frame: The camera frame, rotated by `quarter_turns`.
        tracks: Every track, including tentative and invalid ones.
        sampling_interval_ns: The time since the previous sample frame, or 0 if there is none.
        is_sample_frame: Whether head motion was sampled on this frame.
        quarter_turns: The clockwise quarter turns that were applied to the camera frame.
    """

    frame: Frame
    tracks: Sequence[TrackSnapshot]
    sampling_interval_ns: int
    is_sample_frame: bool
    quarter_turns: int = 0

    @property
    def stamp(self) -> int:
        """The stamp of the frame."""
        return self.frame.stamp

    @property
    def is_first(self) -> bool:
        """Whether tracking (re)starts at this frame, which invalidates all earlier state.

        The sampling interval is 0 only if there is no earlier frame to measure motion from.
        """
        return self.sampling_interval_ns == 0

    @property
    def confirmed_tracks(self) -> list[TrackSnapshot]:
        """The tracks that may be published, because their id does not await re-identification."""
        return [track for track in self.tracks if not track.is_tentative]

    def to_camera_box(self, box: Box) -> Box:
        """Convert a box in the upright frame to the coordinates of the camera's own image."""
        if self.quarter_turns == 0:
            return box
        return box.rotate_90(-self.quarter_turns, self.frame.bounds)
