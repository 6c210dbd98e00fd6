"""The thread that runs the detector, so that the ROS executor never waits for inference."""

import logging
import threading
import time
from collections import deque
from contextlib import suppress

from vad_ros.core import Reason
from vad_ros.core.camera import Camera, Depth
from vad_ros.detector import SpeakingDetector
from vad_ros.detector_result import DetectorDiagnostics, DetectorResult
from vad_ros.inputs.audio_synchronizer import AudioSynchronizer
from vad_ros.inputs.message_queue import QueuedImage
from vad_ros.inputs.synchronizer import SensorInput
from vad_ros.nodes.runtime.health_monitor import HealthMonitor
from vad_ros.nodes.runtime.heartbeat import Heartbeat, StatusUpdate
from vad_ros.nodes.runtime.input_queue import InputQueue
from vad_ros.nodes.runtime.load_shedder import LoadShedder
from vad_ros.nodes.settings import NodeSettings

_STOP_TIMEOUT_S = 0.15  # How long `stop` waits for the current frame to finish.
_RESULT_TIMEOUT_FRACTION = 0.25  # Of max_latency: how long a frame waits for a background result.
_MAX_QUEUED_DEPTHS = 4  # The detector keeps no more depth images than this.

_logger = logging.getLogger(__name__)


class Worker:
    """Owns the detector from `start` until its thread ends.

    The executor thread queues inputs here, and may replace `settings`. The worker thread replaces
    `detector_diagnostics`, an immutable value, after each frame. The constructor takes the initial
    value as an argument, because a previous worker may still be using the detector.
    """

    def __init__(
        self,
        detector: SpeakingDetector,
        detector_diagnostics: DetectorDiagnostics,
        settings: NodeSettings,
        heartbeat: Heartbeat,
    ) -> None:
        """Create the queues and the inference thread, without starting it.

        `detector_diagnostics` is passed in rather than read from `detector`, which a previous
        worker may still be using. `heartbeat` publishes the results, and repeats them when frames
        stall.
        """
        self.settings = settings
        self.detector_diagnostics = detector_diagnostics
        self.health_monitor = HealthMonitor(time.monotonic())
        self.input_queue = InputQueue(settings, self.health_monitor)
        self.audio_synchronizer = AudioSynchronizer(settings, self.health_monitor.increment_counter)
        self.thread = threading.Thread(target=self._run, name='inference', daemon=True)
        self._detector = detector
        self._heartbeat = heartbeat
        self._load_shedder = LoadShedder(time.monotonic())
        # The ROS executor thread appends and the inference thread pops. Both operations are atomic.
        self._queued_depths: deque[Depth] = deque(maxlen=_MAX_QUEUED_DEPTHS)
        self._calibration_queue: deque[Camera | None] = deque(maxlen=1)
        self._applied_settings: NodeSettings | None = None
        self._previous_thread: threading.Thread | None = None
        self._is_processing = False
        self._track_count = 0

    def start(self, previous_thread: threading.Thread | None = None) -> None:
        """Start the thread. It first joins `previous_thread`, which may be blocked on a frame."""
        self._previous_thread = previous_thread
        self.thread.start()

    def stop(self) -> None:
        """Publish an empty status array, and wait up to `_STOP_TIMEOUT_S` for the thread to end."""
        self.input_queue.close()
        self._heartbeat.close()
        self.thread.join(_STOP_TIMEOUT_S)

    def queue_depth(self, depth: Depth) -> None:
        """Queue a depth image, to be passed to the detector with the next frame."""
        self._queued_depths.append(depth)

    def queue_camera(self, camera: Camera | None) -> None:
        """Queue the calibration that applies from the next frame. `None` means uncalibrated."""
        self._calibration_queue.append(camera)

    def run_heartbeat(self) -> None:
        """Republish the last statuses if due, or publish UNKNOWN if no frame completed in time.

        A timeout while the detector is busy, possibly on the previous worker's thread, counts as a
        stall rather than as missing input. The ROS executor thread calls this from a timer.
        """
        is_detector_busy = self._is_processing or self._previous_thread is not None
        timeout_reason = Reason.OVERLOAD if is_detector_busy else Reason.NO_INPUT
        is_timed_out = self._heartbeat.run_tick(self.settings.input_timeout, timeout_reason)
        if is_timed_out and is_detector_busy:
            self.health_monitor.increment_counter('stalls')

    def _run(self) -> None:
        """Process images until the queue closes, and pass each duration to the load shedder."""
        if self._previous_thread:
            self._previous_thread.join()
        self._previous_thread = None
        self._reset_detector()
        while image := self.input_queue.wait_for_image(self.settings):
            start_time_s = time.monotonic()
            self._is_processing = True
            try:
                self._process_image(image)
            except Exception as error:  # No failure may end the thread: the next frame is tried.
                self._recover_from_error(error)
            end_time_s = time.monotonic()
            self._is_processing = False
            self._load_shedder.record_frame(
                end_time_s,
                processing_time_s=end_time_s - start_time_s,
                track_count=self._track_count,
                dropped_count=self.input_queue.dropped_count,
            )
        self._apply_queued_calibration()  # The calibration stays valid for the next activation.
        self._reset_detector()  # Appearance descriptors are personal data: do not retain them.

    def _reset_detector(self) -> None:
        self._detector.reset()
        self._track_count = 0
        self.detector_diagnostics = self._detector.get_diagnostics()

    def _recover_from_error(self, error: Exception) -> None:
        """Record `error`, discard all tracks, and publish their statuses as UNKNOWN."""
        _logger.debug('Inference failed', exc_info=error)
        self.health_monitor.increment_counter('errors', detail=f'{type(error).__name__}: {error}')
        self._reset_detector()
        with suppress(Exception):  # The original error may have come from publishing.
            self._heartbeat.publish_unknown(Reason.ERROR)

    def _process_image(self, image: QueuedImage) -> None:
        """Run the detector on one image, and publish the statuses if this frame has a decision.

        Changed settings and calibration are applied first. After an input timeout, the detector is
        interrupted, which ends every speech turn from before the gap.
        """
        settings = self.settings
        if settings is not self._applied_settings:
            self._detector.settings = settings
            self._applied_settings = settings
        sensor_input = self._build_sensor_input(image, settings)
        if sensor_input is None:
            return
        self._apply_queued_calibration()
        if self._heartbeat.is_timed_out:
            self._detector.interrupt()
        result = self._detector.process_input(
            sensor_input,
            max_tracks=self._load_shedder.max_tracks,
            result_timeout_s=_RESULT_TIMEOUT_FRACTION * settings.max_latency,
        )
        self._record_result(result)
        if result.statuses is None:
            return
        frame_id = image.message.header.frame_id
        self._heartbeat.publish_update(
            StatusUpdate(result.statuses, sensor_input.frame, frame_id, result.floor_state)
        )
        latency_s = time.monotonic() - image.arrival_time_s
        self.health_monitor.record_decision(result.statuses, latency_s)

    def _build_sensor_input(self, image: QueuedImage, settings: NodeSettings) -> SensorInput | None:
        """Decode `image` and pop the other queued inputs. Return `None` if the image is invalid.

        `audio` holds microphone samples, whereas `sound` is the state of the external flags for
        voice activity and robot speech.
        """
        decoded = self.input_queue.decode_image(image)
        if decoded is None:
            return None
        frame, detections = decoded
        depths = []
        while self._queued_depths:
            depths.append(self._queued_depths.popleft())
        return SensorInput(
            frame=frame,
            detections=detections,
            audio=self.audio_synchronizer.pop_audio(image.stamp, image.arrival_time_s),
            depths=depths,
            sound=self.audio_synchronizer.classify_sound(image.arrival_time_s, settings),
        )

    def _apply_queued_calibration(self) -> None:
        """Pass the newest camera calibration to the detector, if one arrived since the last call.

        The queue holds at most one entry, which is `None` for an uncalibrated camera.
        """
        if self._calibration_queue:
            self._detector.set_camera(self._calibration_queue.popleft())

    def _record_result(self, result: DetectorResult) -> None:
        """Update the watchdog, the counters and the diagnostics from one frame's result.

        `tracked_frame` is `None` if the frame was rejected as out of order.
        """
        self.detector_diagnostics = self._detector.get_diagnostics()
        if result.tracked_frame is not None:
            self._heartbeat.reset_watchdog()
            self._track_count = len(result.tracked_frame.tracks)
        # The skew is the offset between the detection and image stamps. Every counter receives it,
        # but only the message for `detections_unmatched` shows it.
        skew_detail = f'{abs(result.detection_skew_s):.1f}'
        for name, amount in result.counters.items():
            self.health_monitor.increment_counter(name, amount, detail=skew_detail)
        if self.detector_diagnostics.is_backend_late:
            self.health_monitor.increment_counter('stalls')
