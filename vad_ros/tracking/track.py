"""The mutable state of one tracked person. Other packages see only its snapshots."""

import math
from collections.abc import Iterator, Sequence

from vad_ros.core import MILLISECOND, Box, Detection, Frame, Reason
from vad_ros.faces.detectors import FaceDetection, FaceDetector
from vad_ros.faces.face_search import detect_face_in_person_box, estimate_face_box
from vad_ros.faces.face_tracker import FaceTracker
from vad_ros.faces.head_motion import HeadMotion, HeadMotionCache, HeadMotionEstimator
from vad_ros.faces.head_pose import HeadPoseEstimator
from vad_ros.tracking.box_motion import BoxMotion
from vad_ros.tracking.snapshots import TrackSnapshot

# With these invalid reasons, the face is still searched for and tracked.
_FACE_TRACKING_REASONS = (
    Reason.NONE,
    Reason.NO_FACE,
    Reason.OUT_OF_VIEW,
    Reason.TOO_SMALL,
    Reason.TOO_DARK,
)
# A failed search drops the tracked face after this timeout, or if it has left the person box.
_FACE_TIMEOUT_NS = 1000 * MILLISECOND
_MIN_FACE_IN_BOX_OVERLAP = 0.5


class Track:
    """One person, from the first detection until the track is removed.

    The attributes are for reading; only the methods change them. `TrackSnapshot` documents those
    that it shares.

    Attributes:
        last_update_stamp: The stream time at which the newest detection arrived. The stamp of
            that detection's image is `box_motion.stamp`.
        external_id: The detector's newest id for this person, or '' if it gave no usable one.
        has_trusted_external_id: Whether `external_id` is stable, and so settles the identity.
        is_unmatched: Whether the newest detection message had no box for this track.
        tentative_until_stamp: The track is tentative before this stamp.
        face_tracker: The tracker of the face, or None while no face is tracked.
    """

    def __init__(
        self,
        person_id: str,
        detection: Detection,
        detection_stamp: int,
        arrival_stamp: int,
        generation_counter: Iterator[int],
    ) -> None:
        """Start a track from its first detection.

        `detection_stamp` is the stamp of the detection's image, and `arrival_stamp` is the stream
        time at which it is processed. `generation_counter`, which all tracks must share, gives a
        unique id to each uninterrupted history of a track.
        """
        self.person_id = person_id
        self.external_id = detection.id
        self.has_trusted_external_id = False
        self.is_unmatched = False
        self.tentative_until_stamp = 0
        self.last_update_stamp = arrival_stamp
        self.box_motion = BoxMotion(detection.box, detection_stamp)
        self.box = detection.box
        self.face = detection.box  # A placeholder until the face is estimated or detected.
        # The (stamp, box) of each detection that the face tracker has not yet used.
        self._pending_detections = [(detection_stamp, detection.box)]
        self._generation_counter = generation_counter
        self.reset_state(arrival_stamp)

    @property
    def is_face_tracking_enabled(self) -> bool:
        """Whether `invalid_reason` permits searching for the face and tracking it."""
        return self.invalid_reason in _FACE_TRACKING_REASONS

    def create_snapshot(self, stamp: int) -> TrackSnapshot:
        """Return the current state, for the frame at `stamp`. It shares only immutable values."""
        face_detection_stamp = None
        face_trajectory = None
        if self.face_tracker is not None:
            face_detection_stamp = self.face_tracker.last_detection_stamp
            face_trajectory = self.face_tracker.trajectory
        return TrackSnapshot(
            person_id=self.person_id,
            generation=self.generation,
            state_start_stamp=self.state_start_stamp,
            box=self.box,
            face=self.face,
            invalid_reason=self.invalid_reason,
            is_tentative=stamp < self.tentative_until_stamp,
            head_motion=self.head_motion,
            head_pose=self._head_pose_estimator.pose,
            face_detection_stamp=face_detection_stamp,
            face_search_stamp=self.face_search_stamp,
            face_trajectory=face_trajectory,
            box_motion=self.box_motion,
        )

    # Generations

    def reset_state(self, stamp: int) -> None:
        """Discard the tracked face and all measurements, which may belong to another person.

        The person id and the boxes remain, and `invalid_reason` is cleared.
        """
        self._start_generation(stamp)
        self.invalid_reason = Reason.NONE
        self.face_tracker: FaceTracker | None = None
        self.face_search_stamp: int | None = None
        self._head_pose_estimator = HeadPoseEstimator()

    def _start_generation(self, stamp: int) -> None:
        """Take a new `generation` id, so that consumers discard their state for this track.

        The head motion is discarded too, but not the tracked face.
        """
        self.generation = next(self._generation_counter)
        self.state_start_stamp = stamp
        self.head_motion: HeadMotion | None = None
        self._head_motion_cache = HeadMotionCache()

    def set_invalid_reason(self, reason: Reason, stamp: int) -> None:
        """Set why the track cannot be classified. `Reason.NONE` means that it is valid.

        If this switches face tracking on or off, all state is reset. If it changes only validity,
        the tracked face survives, but a new `generation` id invalidates earlier measurements.
        """
        if reason is self.invalid_reason:
            return
        was_valid = self.invalid_reason is Reason.NONE
        is_valid = reason is Reason.NONE
        was_tracking_face = self.is_face_tracking_enabled
        is_tracking_face = reason in _FACE_TRACKING_REASONS
        if was_tracking_face != is_tracking_face:
            self.reset_state(stamp)
        elif was_valid != is_valid:
            self._start_generation(stamp)
        self.invalid_reason = reason

    def apply_image_rotation(self, quarter_turns: int, image_bounds: Box, stamp: int) -> None:
        """Rotate the boxes clockwise together with the image, and reset the state."""
        rotated_box = self.box_motion.box.rotate_90(quarter_turns, image_bounds)
        self.box_motion = BoxMotion(rotated_box, self.box_motion.stamp)
        self.box = rotated_box
        self.face = rotated_box
        self._pending_detections = []
        self.reset_state(stamp)

    def relocate_box(self, box: Box, stamp: int) -> None:
        """Restart the motion model at `box` with zero velocity, and reset the state at `stamp`."""
        self.box_motion = BoxMotion(box, self.box_motion.stamp)
        self.reset_state(stamp)

    # Association and identity

    def compute_distance(self, box: Box, stamp: int) -> float:
        """Return the cost of associating `box`, detected at `stamp`, with this track.

        The cost is the distance to the nearest predicted center, in box widths and heights, plus
        the absolute log ratio of the box heights. The center is predicted at constant velocity and,
        if a face is tracked, also from head motion, which stays accurate when a camera pan starts.
        """
        last_box = self.box_motion.box
        predictions = [self.box_motion.predict_box(stamp)]
        if self.face_tracker is not None:
            trajectory = self.face_tracker.trajectory
            last_dx, last_dy = trajectory.compute_displacement_since(self.box_motion.stamp)
            dx, dy = trajectory.compute_displacement_since(stamp)
            predictions.append(last_box.translate(last_dx - dx, last_dy - dy))
        width = max(box.width, last_box.width)
        height = max(box.height, last_box.height)
        center_distance = min(
            math.hypot((box.x - prediction.x) / width, (box.y - prediction.y) / height)
            for prediction in predictions
        )
        return center_distance + abs(math.log(box.height / last_box.height))

    def mark_unmatched(self) -> None:
        """Mark the track as unmatched until the next `apply_detection`."""
        self.is_unmatched = True

    def apply_detection(
        self, detection: Detection, detection_stamp: int, arrival_stamp: int
    ) -> None:
        """Mark the track as matched, update its motion model, and queue the box for face tracking.

        `detection_stamp` is the stamp of the detection's image, and `arrival_stamp` is the stream
        time at which it is processed.
        """
        self.box_motion = self.box_motion.add_detection(detection.box, detection_stamp)
        self.external_id = detection.id
        self.last_update_stamp = arrival_stamp
        self.is_unmatched = False
        self._pending_detections.append((detection_stamp, detection.box))

    def clear_external_id(self) -> None:
        """Forget the detector's id, which may be given to another person."""
        self.external_id = ''

    def set_external_id_trust(self, *, is_trusted: bool) -> None:
        """Record whether the detector's id is reliable enough to skip re-identification."""
        self.has_trusted_external_id = is_trusted

    def set_person_id(self, person_id: str) -> None:
        """Change the published id, and keep all measurements."""
        self.person_id = person_id

    def mark_tentative(self, until_stamp: int) -> None:
        """Keep the track from being published before `until_stamp`."""
        self.tentative_until_stamp = until_stamp

    def mark_confirmed(self) -> None:
        """Allow the track to be published immediately."""
        self.tentative_until_stamp = 0

    # Boxes and face tracking

    def update_box(self, stamp: int, *, prefer_tracked_face: bool) -> None:
        """Set `box` to the tracked face if preferred and available, or else to the prediction."""
        if prefer_tracked_face and self.face_tracker is not None:
            self.box = self.face_tracker.box
        else:
            self.box = self.box_motion.predict_box(stamp)

    def estimate_untracked_face(self, *, is_face_box: bool) -> None:
        """Set `face` from `box`, unless a face is tracked.

        `is_face_box` says whether the detector reports face boxes rather than person boxes.
        """
        if self.face_tracker is None:
            self.face = self.box if is_face_box else estimate_face_box(self.box)

    def discard_stale_measurements(self) -> None:
        """Discard the last head motion and, if face tracking is disabled, the queued detections."""
        self.head_motion = None
        if not self.is_face_tracking_enabled:
            self._pending_detections.clear()

    def update_head_motion(
        self, estimator: HeadMotionEstimator, previous_frame: Frame, frame: Frame, *, is_idle: bool
    ) -> None:
        """Estimate the head motion since `previous_frame`, and move the tracked face with it.

        `is_idle` allows the estimator to reuse its cached motion if the lips have not moved.
        """
        if self.face_tracker is None:
            return
        self.head_motion = estimator.estimate_motion(
            previous_frame,
            frame,
            self.face_tracker.box,
            self.face_tracker.roll,
            self._head_motion_cache,
            is_idle=is_idle,
        )
        dx, dy = self.head_motion.image_displacement
        self.face_tracker.apply_motion(frame.stamp, dx, dy)

    def update_face_from_detections(self, frame: Frame, face_detector: FaceDetector | None) -> None:
        """Start or correct the tracked face, for a detector that reports face boxes.

        `face_detector` supplies the landmarks for the head pose.
        """
        if self.face_tracker is None:
            self.face_tracker = FaceTracker(frame.stamp, self.box)
            self._pending_detections.clear()
        if face_detector is not None:
            self._head_pose_estimator.detect_landmarks_if_due(
                face_detector, frame, self.face_tracker.box, self.face_tracker.roll
            )
        for detection_stamp, box in self._pending_detections:
            self.face_tracker.apply_detection(detection_stamp, box)
        self.finish_face_update()

    def update_face_by_search(
        self, frame: Frame, face_detector: FaceDetector, assigned_faces: Sequence[Box]
    ) -> FaceDetection | None:
        """Search the person box, and start, correct or drop the tracked face.

        `assigned_faces` are the faces of the other tracks. Returns the detected face, if any.
        """
        self.face_search_stamp = frame.stamp
        face = detect_face_in_person_box(
            face_detector, frame, self.box, self.face_tracker, assigned_faces
        )
        if face is not None:
            self._head_pose_estimator.add_detection(frame.stamp, face)
            if self.face_tracker is None:
                self.face_tracker = FaceTracker(frame.stamp, face.box, face.roll)
            self.face_tracker.apply_detection(frame.stamp, face.box)
        elif self._is_tracked_face_lost(frame.stamp):
            self.face_tracker = None
        self.finish_face_update()
        return face

    def finish_face_update(self) -> None:
        """End this frame's face update: copy the tracked box to `face`, and drop queued boxes."""
        self._pending_detections.clear()
        if self.face_tracker is not None:
            self.face = self.face_tracker.box

    def _is_tracked_face_lost(self, stamp: int) -> bool:
        """Return whether the face was not detected for `_FACE_TIMEOUT_NS`, or has left `box`."""
        if self.face_tracker is None:
            return False
        if stamp - self.face_tracker.last_detection_stamp > _FACE_TIMEOUT_NS:
            return True
        return self.face_tracker.box.intersection_over_minimum(self.box) < _MIN_FACE_IN_BOX_OVERLAP
