"""A test node that plays the rest of a robot, around a vad_node that runs in a child process."""

import itertools
import time

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter
from sensor_msgs.msg import CameraInfo
from vad_ros.msg import SpeakingEvent, SpeakingStatus

from vad_ros.benchmarks.video_perturbations import restamp_frames
from vad_ros.core import SECOND, get_stamp
from vad_ros.nodes.harness.node_process import create_unique_namespace, run_node_process
from vad_ros.nodes.harness.player import MESSAGE_FACTORY, Player
from vad_ros.nodes.publishers import LATCHED_QOS
from vad_ros.nodes.ros_utils import create_image_message

STAMP_OFFSET_NS = 1_700_000_000 * SECOND  # Added to a recording's stamps, which start at zero.
TIMEOUT_S = 60
# With these, the node neither drops images nor times out, however slow the machine is.
NO_SHEDDING_PARAMETERS = {
    'box_kind': 'face',
    'device': 'cpu',
    'max_latency': 60.0,
    'input_timeout': 60.0,
}
# For the talking clip: a focal length of 100 px, and the principal point at (140, 72).
CAMERA_INFO = CameraInfo(width=176, height=144, k=np.array([100.0, 0, 140, 0, 100, 72, 0, 0, 1]))

_MAX_LEAD_NS = SECOND // 4  # How far playback may run ahead of the node's decisions.
_MAX_DECISION_INTERVAL_NS = SECOND // 10
_RECENT_ARRAY_COUNT = 9
_LIVE_FRAME_RATE_HZ = 30


class NodeHarness(Player):
    """Starts the node, sends it inputs, and records everything that it publishes."""

    def __init__(self, exit_stack, log_directory):
        super().__init__(create_unique_namespace())
        exit_stack.callback(self.destroy_node)
        self.process = None
        self.status_arrays = []
        self.events = []
        self.floor_messages = []
        self.diagnostics = []
        self.on_status = self.status_arrays.append
        self.on_event = self.events.append
        self.log_path = log_directory / f'{self.get_namespace().removeprefix("/")}.log'
        self.log_path.touch()
        self._exit_stack = exit_stack
        self._barrier_client = self.create_client(GetParameters, 'vad_node/get_parameters')
        self.create_subscription(
            SpeakingStatus, 'speaking/active_speaker', self.floor_messages.append, LATCHED_QOS
        )
        self.create_subscription(DiagnosticArray, '/diagnostics', self._on_diagnostics, 10)

    def _on_diagnostics(self, message):
        for status in message.status:
            if status.name.startswith(self.get_namespace()):
                self.diagnostics.append(status)

    # Processes

    def spawn_process(self, parameters, **options):
        """Start a node in this namespace that logs to `log_path`, and return its process."""
        log_file = self._exit_stack.enter_context(self.log_path.open('a'))
        return self._exit_stack.enter_context(
            run_node_process(self.get_namespace(), parameters, output=log_file, **options)
        )

    def start_node(self, module='vad_ros.nodes.main', **parameters):
        """Start vad_node with `NO_SHEDDING_PARAMETERS` as defaults, and wait for its heartbeat."""
        self.process = self.spawn_process({**NO_SHEDDING_PARAMETERS, **parameters}, module=module)
        self.wait_until(lambda: self.has_received_status)

    def has_node_exited(self):
        return self.process.poll() is not None

    def read_log(self):
        return self.log_path.read_text()

    # Waiting

    def wait_until(self, condition):
        """Run callbacks until `condition()` is true. On a timeout, fail with the node's log."""
        assert self.spin_until(condition, TIMEOUT_S), self.read_log()

    def wait_for_heartbeats(self, array_count):
        """Wait for `array_count` further status arrays."""
        expected_count = len(self.status_arrays) + array_count
        self.wait_until(lambda: len(self.status_arrays) >= expected_count)

    def wait_for_diagnostic(self, text):
        """Wait for a new diagnostics message that contains `text`."""
        self.diagnostics.clear()
        self.wait_until(lambda: self.has_diagnostic(text))

    def wait_for_diagnostic_values(self):
        """Return the values of a diagnostics message that was created after this call began."""
        self.diagnostics.clear()
        self.wait_until(lambda: len(self.diagnostics) > 1)  # The first may have been in transit.
        return {pair.key: pair.value for pair in self.diagnostics[-1].values}

    def wait_for_delivery(self):
        """Wait until the node has taken the newest message from each of its subscriptions.

        A service request travels behind the earlier messages, and the node's executor takes one
        message from each ready subscription before it answers. Call this after every message.
        """
        self.wait_until(self._barrier_client.service_is_ready)
        self.wait_until(self._barrier_client.call_async(GetParameters.Request()).done)

    # Inputs

    def send_frame(self, recorded_frame):
        """Publish a frame's detections and image, with the default stamp offset."""
        self.publish_frame(recorded_frame, STAMP_OFFSET_NS)

    def send_image(self, recorded_frame):
        """Publish only a frame's image, with the default stamp offset."""
        header = MESSAGE_FACTORY.create_header(STAMP_OFFSET_NS + recorded_frame.frame.stamp)
        self.image_publisher.publish(create_image_message(recorded_frame.frame.pixels, header))

    def play_recording(self, recording, send_frame=None, stamp_offset_ns=STAMP_OFFSET_NS):
        """Publish frames as fast as the node decides on them, and wait for its last decision.

        A custom `send_frame(recorded_frame)` must add `stamp_offset_ns` to the stamps itself.
        """
        for _ in self.iterate_playback(recording, send_frame, stamp_offset_ns):
            pass

    def iterate_playback(self, recording, send_frame=None, stamp_offset_ns=STAMP_OFFSET_NS):
        """Like `play_recording`, but yield after each frame, so that playbacks can interleave."""
        self.wait_until(lambda: self.has_image_subscriber() and self.has_detection_subscriber())
        first_stamp = None
        for recorded_frame in recording:
            stamp = stamp_offset_ns + recorded_frame.frame.stamp
            if first_stamp is None:
                first_stamp = stamp
            if stamp - first_stamp > _MAX_LEAD_NS:
                self.wait_for_decision(stamp - _MAX_LEAD_NS, stamp)
            if send_frame:
                send_frame(recorded_frame)
            else:
                self.publish_frame(recorded_frame, stamp_offset_ns)
            self.wait_for_delivery()
            yield
        self.wait_for_decision(stamp - _MAX_DECISION_INTERVAL_NS, stamp)

    def play_until_speaking(self, recording, stamp_offset_ns=STAMP_OFFSET_NS):
        """Play until a turn has been open for 10 frames."""
        frames = _iterate_until_stable(recording, self.get_open_turns, stable_frame_count=10)
        self.play_recording(frames, stamp_offset_ns=stamp_offset_ns)
        self.wait_until(self.get_open_turns)

    def play_in_real_time(self, recording, send_frame, stop_condition):
        """Loop the recording at 30 Hz, regardless of the node's pace, until `stop_condition()`."""
        deadline_s = time.monotonic() + 4 * TIMEOUT_S
        frames = restamp_frames(itertools.cycle(recording), SECOND // _LIVE_FRAME_RATE_HZ)
        for recorded_frame in frames:
            send_frame(recorded_frame)
            if self.spin_until(stop_condition, 1 / _LIVE_FRAME_RATE_HZ):
                return
            assert time.monotonic() < deadline_s, self.read_log()

    def publish_camera_info(self, topic='camera_info'):
        """Publish `CAMERA_INFO` periodically, and wait until the node reports having it."""
        publisher = self.create_publisher(CameraInfo, topic, 1)
        self.create_timer(0.1, lambda: publisher.publish(CAMERA_INFO))
        self.wait_until(lambda: self.wait_for_diagnostic_values().get('camera_info') == 'received')

    def replace_image_publisher(self, message_type, qos, topic='image'):
        self.destroy_publisher(self.image_publisher)
        self.image_publisher = self.create_publisher(message_type, topic, qos)

    def replace_detection_publisher(self, message_type, qos):
        self.destroy_publisher(self.detection_publisher)
        self.detection_publisher = self.create_publisher(message_type, 'detections', qos)

    def has_image_subscriber(self):
        return self.image_publisher.get_subscription_count() > 0

    def has_detection_subscriber(self):
        return self.detection_publisher.get_subscription_count() > 0

    # Services

    def call_service(self, service_type, service_name, **request_fields):
        """Call a service, and return its response."""
        client = self.create_client(service_type, service_name)
        self.wait_until(client.service_is_ready)
        future = client.call_async(service_type.Request(**request_fields))
        self.wait_until(future.done)
        self.destroy_client(client)
        return future.result()

    def trigger_transition(self, label):
        """Request a lifecycle transition, and return whether it succeeded."""
        transition = Transition(label=label)
        response = self.call_service(ChangeState, 'vad_node/change_state', transition=transition)
        return response.success

    def set_node_parameter(self, name, value):
        """Set one of vad_node's parameters, and return the `SetParametersResult`."""
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        response = self.call_service(
            SetParameters, 'vad_node/set_parameters', parameters=parameters
        )
        return response.results[0]

    # Outputs

    @property
    def statuses(self):
        """Every status that has been received, oldest first."""
        return [status for array in self.status_arrays for status in array.statuses]

    def get_speaker_ids(self):
        """Return the id of everyone who has been SPEAKING at any time."""
        return {
            status.person_id for status in self.statuses if status.state == SpeakingStatus.SPEAKING
        }

    def get_open_turns(self):
        """Assert that each person's starts and ends alternate, and return the open turns' ids."""
        speaking_ids = set()
        for event in self.events:
            if event.kind == SpeakingEvent.STARTED:
                assert event.person_id not in speaking_ids
                speaking_ids.add(event.person_id)
            else:
                assert event.person_id in speaking_ids
                speaking_ids.remove(event.person_id)
        return speaking_ids

    def has_diagnostic(self, text):
        return any(text in status.message for status in self.diagnostics)

    def has_decision(self, first_stamp, last_stamp):
        """Return whether a recent status array has a stamp in this closed interval."""
        recent_arrays = self.status_arrays[-_RECENT_ARRAY_COUNT:]
        return any(first_stamp <= (get_stamp(array) or 0) <= last_stamp for array in recent_arrays)

    def wait_for_decision(self, first_stamp, last_stamp):
        self.wait_until(lambda: self.has_decision(first_stamp, last_stamp))


def _iterate_until_stable(recording, condition, stable_frame_count):
    """Yield frames until `condition()` has been true for `stable_frame_count` in a row."""
    consecutive_count = 0
    for recorded_frame in recording:
        consecutive_count = consecutive_count + 1 if condition() else 0
        if consecutive_count > stable_frame_count:
            return
        yield recorded_frame
