"""The lifecycle node. It creates and destroys the components, and contains no detection logic."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter

from vad_ros.core import SettingsError, VadError
from vad_ros.detector import SpeakingDetector
from vad_ros.detector_result import DetectorDiagnostics
from vad_ros.inputs.diagnostics import Diagnostic
from vad_ros.nodes.diagnostics import DiagnosticsPublisher
from vad_ros.nodes.parameters import SETTING_SPECS, declare_settings
from vad_ros.nodes.publishers import Publishers
from vad_ros.nodes.runtime.health_monitor import HealthReport
from vad_ros.nodes.runtime.heartbeat import Heartbeat, StatusUpdate
from vad_ros.nodes.runtime.worker import Worker
from vad_ros.nodes.settings import NodeSettings
from vad_ros.nodes.subscriptions import Subscriptions
from vad_ros.nodes.who_spoke import create_who_spoke_service

_HEARTBEAT_PERIOD_S = 0.2
_DIAGNOSTICS_PERIOD_S = 1.0
_DISCOVERY_GRACE_PERIOD_S = 2.0  # After activation, diagnostics are not logged for this long.


@dataclass
class _ConfiguredResources:
    """What exists from configuration to cleanup."""

    detector: SpeakingDetector
    detector_diagnostics: DetectorDiagnostics  # The initial value for the next worker.
    publishers: Publishers
    who_spoke_service: Any
    last_worker_thread: threading.Thread | None = None


class _ActiveResources(NamedTuple):
    """What exists from activation to deactivation."""

    worker: Worker
    subscriptions: Subscriptions
    activation_time_s: float


class VadNode(LifecycleNode):
    """Configuring loads the model and creates the publishers. Activating starts the processing.

    All methods run on the executor thread. Between creating the detector and closing it, that
    thread calls only its thread-safe `who_spoke`, and leaves everything else to the worker.
    """

    def __init__(self) -> None:
        super().__init__('vad_node')
        self.settings = declare_settings(self)
        self.add_on_set_parameters_callback(self._on_set_parameters)
        self._configured_resources: _ConfiguredResources | None = None
        self._active_resources: _ActiveResources | None = None
        self._transition_error = ''
        self._diagnostics_publisher = DiagnosticsPublisher(self)
        # Timers on the steady clock keep firing while simulated time is paused.
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_timer(_HEARTBEAT_PERIOD_S, self._on_heartbeat_timer, clock=steady_clock)
        self.create_timer(_DIAGNOSTICS_PERIOD_S, self._publish_diagnostics, clock=steady_clock)

    def on_configure(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition(self._configure_detector)

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition(self._start_processing)

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition(self._stop_processing)

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition(self.release_resources)

    on_shutdown = on_cleanup
    on_error = on_cleanup

    def release_resources(self) -> None:
        """End any open turn, and destroy the subscriptions, the publishers and the detector."""
        self._stop_processing()
        if self._configured_resources:
            self.destroy_service(self._configured_resources.who_spoke_service)
            self._configured_resources.publishers.close()
            self._configured_resources.detector.close()
            self._configured_resources = None

    def _run_transition(self, transition: Callable[[], None]) -> TransitionCallbackReturn:
        """Call `transition`, and log any exception, which rclpy would discard silently."""
        try:
            transition()
        except Exception as error:
            self._transition_error = str(error) if isinstance(error, VadError) else repr(error)
            self.get_logger().error(self._transition_error)
            return TransitionCallbackReturn.FAILURE
        self._transition_error = ''
        return TransitionCallbackReturn.SUCCESS

    def _configure_detector(self) -> None:
        """Create the detector, the publishers and the `who_spoke` service."""
        detector = SpeakingDetector(self.settings)
        self._configured_resources = _ConfiguredResources(
            detector=detector,
            detector_diagnostics=detector.get_diagnostics(),
            publishers=Publishers(self, detector.get_debug_images),
            who_spoke_service=create_who_spoke_service(self, detector.who_spoke),
        )

    def _start_processing(self) -> None:
        """Create the subscriptions, and start the worker thread that runs the detector.

        The new thread first waits for the previous worker thread, which uses the same detector.
        """
        resources = self._configured_resources
        assert resources

        def publish_statuses(update: StatusUpdate) -> None:
            resources.publishers.publish_statuses(update)
            if subscriptions.ros4hri:
                subscriptions.ros4hri.publish_is_speaking(update.statuses)

        heartbeat = Heartbeat(publish_statuses, resources.publishers.publish_visualizations)
        worker = Worker(
            resources.detector, resources.detector_diagnostics, self.settings, heartbeat
        )
        subscriptions = Subscriptions(self, worker)
        worker.start(previous_thread=resources.last_worker_thread)
        resources.last_worker_thread = worker.thread
        self._active_resources = _ActiveResources(worker, subscriptions, time.monotonic())
        self.get_logger().info(f'Active, reading {subscriptions.image.topic_status.topic}')

    def _stop_processing(self) -> None:
        """Stop the worker and unsubscribe. Do nothing if the node is not active.

        The detector's last diagnostics are kept as the initial value for the next worker.
        """
        active_resources = self._active_resources
        if active_resources is None:
            return
        assert self._configured_resources
        self._active_resources = None
        active_resources.worker.stop()
        active_resources.subscriptions.close()
        self._configured_resources.detector_diagnostics = (
            active_resources.worker.detector_diagnostics
        )

    def _on_set_parameters(self, parameters: Sequence[Parameter]) -> SetParametersResult:
        """Validate the new values together, and apply either all of them or none.

        Once the node is configured, only the settings that are marked as `live` may change.
        """
        changes = {
            parameter.name: parameter.value
            for parameter in parameters
            if parameter.name in SETTING_SPECS
        }
        try:
            new_settings = replace(self.settings, **changes)
            if self._configured_resources:
                self._check_only_live_settings_change(new_settings, changes)
        except SettingsError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.settings = new_settings
        if self._active_resources:
            self._active_resources.worker.settings = new_settings
        return SetParametersResult(successful=True)

    def _check_only_live_settings_change(
        self, new_settings: NodeSettings, names: Iterable[str]
    ) -> None:
        """Raise `SettingsError` if one of `names` changes but cannot be applied at run time."""
        for name in names:
            has_changed = getattr(new_settings, name) != getattr(self.settings, name)
            if has_changed and not SETTING_SPECS[name].live:
                raise SettingsError(f'{name} can change only while the node is unconfigured')

    def _on_heartbeat_timer(self) -> None:
        """Keep statuses flowing when images stall, and adapt subscriptions to new publishers."""
        if self._active_resources:
            self._active_resources.worker.run_heartbeat()
            self._active_resources.subscriptions.match_publishers()

    def _publish_diagnostics(self) -> None:
        """Publish the node's health, and log its problems once DDS discovery has had time."""
        if self._active_resources is None:
            self._diagnostics_publisher.publish([self._diagnose_inactive_state()], {})
            return
        now_s = time.monotonic()
        report = _create_health_report(
            self._active_resources.worker, self._active_resources.subscriptions, now_s
        )
        if now_s - self._active_resources.activation_time_s > _DISCOVERY_GRACE_PERIOD_S:
            self._diagnostics_publisher.log_warnings(report.diagnostics)
        self._diagnostics_publisher.publish(report.diagnostics, report.values)

    def _diagnose_inactive_state(self) -> Diagnostic:
        """Return an error if the last lifecycle transition failed, and otherwise a warning."""
        if self._transition_error:
            return Diagnostic('inactive', self._transition_error)
        message = 'Not active: configure and activate the node, or set autostart.'
        return Diagnostic('inactive', message, is_blocking=False)


def _create_health_report(
    worker: Worker, subscriptions: Subscriptions, now_s: float
) -> HealthReport:
    """Combine the worker's counters, the state of the topics and the detector's diagnostics.

    The report has a list of problems, and key-value pairs for /diagnostics. `now_s` is the time on
    the monotonic clock.
    """
    detector_diagnostics = worker.detector_diagnostics
    detections = subscriptions.detections
    microphone = subscriptions.microphone
    diagnostics, values = worker.health_monitor.create_report(
        now_s,
        image_topic=subscriptions.image.topic_status,
        detections_topic=detections.topic_status if detections else None,
        audio_topic=microphone.audio.topic_status if microphone else None,
        audio_fault=detector_diagnostics.audio_fault,
    )
    if detector_diagnostics.floor_fault:
        diagnostics.append(Diagnostic('floor', detector_diagnostics.floor_fault, is_blocking=False))
    # If the body cue is on, the update replaces `engine` with the name of its inference backend.
    values['engine'] = 'none: the body cue is off'
    values.update(detector_diagnostics.values)
    if subscriptions.has_camera_info:
        values['camera_info'] = 'received'
    else:
        values['camera_info'] = f'none on {subscriptions.camera_info_topics[0]}'
    return HealthReport(diagnostics, values)
