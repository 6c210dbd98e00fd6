"""The pipeline from stamped inputs to speaking statuses.

Data flows one way: inputs, tracking, cues, fusion, state machine, conversation. The only feedback
is the cues' `SamplingRequest`, which earlier stages receive with the next frame.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from vad_ros.core import MAX_DETECTIONS, Detections, Frame, Settings, Status, VadError
from vad_ros.core.audio import Audio, Sound
from vad_ros.core.camera import Camera, Depth
from vad_ros.cues.base import (
    CueContext,
    CueInput,
    DebugImages,
    FeatureClassifier,
    InferenceBackend,
    SamplingRequest,
)
from vad_ros.detector_result import DetectorDiagnostics, DetectorResult
from vad_ros.inputs.synchronizer import InputSynchronizer, SensorInput
from vad_ros.model.bundle import load_model
from vad_ros.model.ensemble import CueEnsemble, EnsemblePrediction, FeaturesByCue
from vad_ros.model.presets import PRESETS
from vad_ros.tracking.pipeline import TrackingPipeline
from vad_ros.tracking.positions import estimate_positions
from vad_ros.tracking.snapshots import TrackedFrame, TrackSnapshot
from vad_ros.turns.conversation import Conversation
from vad_ros.turns.floor import FloorState
from vad_ros.turns.history import WhoSpokeResult
from vad_ros.turns.state_machine import SpeakerStateMachine
from vad_ros.utils.async_executor import DeferredExecutor


class SpeakingDetector:
    """Decides who is speaking. It reads no clock and never looks ahead, so replays are exact.

    Pass boxes to `add_detections` as they arrive and each frame to `process`, from one thread at a
    time. Call `close` when done, or use the detector in a `with` block.

    `backend` replaces the backbone backend that `settings.device` selects. `adapted_classifiers`
    maps person ids to classifiers that the paper preset uses instead of the model's.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        backend: InferenceBackend | None = None,
        adapted_classifiers: Mapping[str, FeatureClassifier] | None = None,
    ) -> None:
        """Load the model, build the pipeline stages, and start the background inference thread.

        `backend` replaces the image backbone's inference backend that `settings.device` selects.
        `adapted_classifiers` maps person ids to classifiers that replace the model's under the
        `paper` preset.
        """
        settings = settings or Settings()
        model = load_model(settings.model)
        self._preset = PRESETS[settings.preset](model, settings)
        self._synchronizer = InputSynchronizer()
        self._tracking = TrackingPipeline(settings)
        self._executor = DeferredExecutor()
        context = CueContext(
            model_directory=model.directory,
            manifest=model.manifest,
            settings=settings,
            executor=self._executor,
            fusion_weights=self._preset.fusion_weights,
            backend=backend,
            adapted_classifiers=adapted_classifiers or {},
        )
        self._cues = CueEnsemble(self._preset.cue_types, context)
        self._state_machine = SpeakerStateMachine()
        self._conversation = Conversation()
        # Feedback from the cues: the tracks that later frames may process at a lower rate.
        self._sampling_request = SamplingRequest()
        self._newest_frame: TrackedFrame | None = None
        self._is_distance_unavailable = False
        self._is_closed = False

    def __enter__(self) -> SpeakingDetector:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the networks, buffered frames and background thread, without waiting for tasks."""
        self._executor.close()
        self.reset()
        self._cues.close()
        self._is_closed = True

    @property
    def settings(self) -> Settings:
        """The current settings. Assigning to this property changes only the live settings."""
        return self._tracking.settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._tracking.settings = self.settings.merge_live_settings(settings)

    @property
    def standing(self) -> FloorState:
        """The active speaker's turn, the previous turn, and whether a voice is off-screen."""
        return self._conversation.floor_state

    @property
    def fault(self) -> str:
        """The microphone's current fault and its fix, or an empty string."""
        return self._cues.get_fault()

    def reset(self) -> None:
        """Discard all tracks and their state, and clear the active speaker. Ids are not reused."""
        self._synchronizer.reset()
        self._tracking.reset()
        self._cues.reset()
        self._state_machine.reset()
        self._conversation.release_floor()
        self._sampling_request = SamplingRequest()
        self._newest_frame = None
        self._is_distance_unavailable = False

    def interrupt(self) -> None:
        """End every turn after a gap in the input. Speech that continues starts a new turn."""
        self._conversation.release_floor()
        if self._newest_frame is not None:
            self._state_machine.interrupt_tracks(self._newest_frame.tracks)

    def add_detections(self, detections: Detections) -> None:
        """Queue the boxes detected in one frame, up to 1.5 s late. Not every frame needs boxes."""
        self._synchronizer.add_detections(detections)

    def add_audio(self, audio: Audio) -> None:
        """Queue the microphone's next samples for the voice cue, stamped on the frames' clock."""
        self._synchronizer.add_audio(audio)

    def set_camera(self, camera: Camera | None) -> None:
        """Set the camera calibration, or `None` if unknown. Any thread may call this.

        It gives the `direction` and `distance` of each `Status`.
        """
        self._synchronizer.set_camera(camera)

    def add_depth(self, depth: Depth) -> None:
        """Queue a depth image, which gives `distance`. Any thread may call this."""
        self._synchronizer.add_depth(depth)

    def who_spoke(self, start: int, end: int) -> WhoSpokeResult:
        """Return who spoke between two stamps of the last two minutes. Any thread may call this."""
        return self._conversation.who_spoke(start, end)

    def process(
        self, frame: Frame, *, sound: Sound = Sound.UNKNOWN, limit: int = MAX_DETECTIONS
    ) -> list[Status] | None:
        """Process the next frame. Return everyone's status, or `None` if no state update is due.

        `sound` says whether an external detector reports a voice, and whether the robot speaks.
        Only the `limit` nearest people are processed. The others are UNKNOWN.
        """
        return self.process_input(SensorInput(frame, sound=sound), max_tracks=limit).statuses

    def process_input(
        self,
        sensor_input: SensorInput,
        *,
        max_tracks: int = MAX_DETECTIONS,
        result_timeout_s: float | None = None,
    ) -> DetectorResult:
        """Process a frame and the inputs that arrived before it. The node and replays call this.

        Only the `max_tracks` nearest tracks are processed. A background inference result that is
        due is awaited for `result_timeout_s`, or indefinitely if that is `None`.
        """
        if self._is_closed:
            raise VadError('the detector has been closed')
        synchronized = self._synchronizer.synchronize(sensor_input)
        # `idle_generations` identifies the tracks whose head motion estimation may skip frames.
        tracked_frame, counters = self._tracking.update_tracks(
            synchronized, max_tracks, self._sampling_request.idle_generations
        )
        if tracked_frame is None:  # The frame was rejected because its stamp is out of order.
            result = DetectorResult(None, self.standing)
        else:
            self._newest_frame = tracked_frame
            self._is_distance_unavailable = not (synchronized.camera or synchronized.depth)
            cue_input = CueInput(
                tracked_frame, self._sampling_request, synchronized.audio, synchronized.sound
            )
            result = self.process_features(
                tracked_frame,
                self._cues.extract_features(cue_input),
                camera=synchronized.camera,
                depth=synchronized.depth,
                result_timeout_s=result_timeout_s,
            )
        return result._replace(counters=counters, detection_skew_s=synchronized.detection_skew_s)

    def process_features(
        self,
        tracked_frame: TrackedFrame,
        features: FeaturesByCue,
        *,
        camera: Camera | None = None,
        depth: Depth | None = None,
        result_timeout_s: float | None = None,
    ) -> DetectorResult:
        """Run the stages after feature extraction. Training calls this with recorded features.

        `features` is keyed by cue name, and then by track. `camera` (the calibration) and `depth`
        locate the faces. A due background result is awaited for `result_timeout_s`, or indefinitely
        if that is `None`. The result's `statuses` is `None` if this frame updates no state.

        Call `reset` before each recorded sequence, so that no track state carries over.
        """
        if tracked_frame.is_first:  # The stream started or restarted, so earlier work is stale.
            self._executor.cancel_all()
            self._conversation.release_floor()
        self._executor.deliver_results(tracked_frame.stamp, result_timeout_s)
        updated_tracks = self._cues.find_updated_tracks(features)
        due_tracks = self._preset.select_due_tracks(tracked_frame, updated_tracks)
        if due_tracks is None:
            return DetectorResult(tracked_frame, self.standing)

        prediction = self._cues.predict(tracked_frame, features)
        self._sampling_request = prediction.sampling_request
        statuses = self._update_states(tracked_frame, due_tracks, prediction, camera, depth)
        statuses, events = self._conversation.update(
            tracked_frame.stamp, statuses, self.settings, is_voice_active=prediction.is_voice_active
        )
        return DetectorResult(
            tracked_frame=tracked_frame,
            floor_state=self.standing,
            statuses=statuses,
            events=events,
            fusion_features=prediction.fusion_features,
            visual_outputs=prediction.visual_outputs,
        )

    def get_debug_images(self) -> DebugImages:
        """Return, by `person_id`, a function that renders a cue's input for the newest frame."""
        if self._newest_frame is None:
            return {}
        return self._cues.get_debug_images(self._newest_frame)

    def get_diagnostics(self) -> DetectorDiagnostics:
        """Return the detector's current health, as a value that may pass to another thread."""
        values = self._cues.get_diagnostics()
        values['image_rotation'] = str(90 * self._tracking.quarter_turns)
        return DetectorDiagnostics(
            audio_fault=self.fault,
            floor_fault=self._get_floor_fault(),
            is_backend_late=self._executor.is_late,
            values=values,
        )

    def _update_states(
        self,
        tracked_frame: TrackedFrame,
        due_tracks: Collection[TrackSnapshot],
        prediction: EnsemblePrediction,
        camera: Camera | None,
        depth: Depth | None,
    ) -> list[Status]:
        """Update the speaking state of `due_tracks`, and of any track that has no status yet.

        Return the newest status of every confirmed track (one with no pending re-identification).
        `camera` (the calibration) and `depth` give each face's direction and distance.
        """
        self._state_machine.prune_tracks(tracked_frame.tracks)
        positions = estimate_positions(tracked_frame, camera, depth)
        for track, position, evidence in zip(
            tracked_frame.tracks, positions, prediction.evidence, strict=True
        ):
            if track in due_tracks or self._state_machine.get_status(track) is None:
                thresholds = self._preset.get_thresholds(self.settings, evidence.condition)
                self._state_machine.update(tracked_frame, track, position, evidence, thresholds)
        statuses = map(self._state_machine.get_status, tracked_frame.confirmed_tracks)
        return [status for status in statuses if status is not None]

    def _get_floor_fault(self) -> str:
        """Return why `min_facing` or `max_distance` cannot take effect, or an empty string.

        These settings restrict who can get the floor, that is, become the active speaker.
        """
        if self.settings.min_facing and not self._tracking.has_face_detector:
            return 'min_facing needs a face detector, so nobody gets the floor: set face_model.'
        if self.settings.max_distance and self._is_distance_unavailable:
            return "max_distance has no effect without the camera's calibration or a depth image."
        return ''
