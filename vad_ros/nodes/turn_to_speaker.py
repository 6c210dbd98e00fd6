"""An example receptionist: it turns to whoever addresses it, and answers when they finish."""

import math
import sys
import time

from geometry_msgs.msg import Twist
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import String

from vad_ros.msg import SpeakingStatus, SpeakingStatusArray
from vad_ros.nodes.ros_utils import open_ros_session, spin_until_stopped
from vad_ros.srv import WhoSpoke

HEARTBEAT_TIMEOUT_S = 1.5  # After this long without a message, the speaker counts as lost.
HEARTBEAT_CHECK_PERIOD_S = 0.1
YAW_GAIN_PER_S = 1.5  # The yaw rate in rad/s for each radian between the speaker and the center.
MAX_YAW_RATE_RAD_S = 0.6
MIN_FACING = 0.5  # The robot turns only to a speaker whose `facing` is at least this.
MIN_FACING_SHARE = 0.5  # It answers only if they faced it for this fraction of their speech.


class TurnToSpeaker(Node):
    """For a camera that looks straight ahead. Use TF on `direction` for any other mounting."""

    def __init__(self) -> None:
        super().__init__('turn_to_speaker')
        self.holder_id = ''  # The person who has the floor, or empty.
        self.greeted_ids: set[str] = set()
        self.is_turning = False
        self.last_message_time_s = time.monotonic()
        self.velocity_publisher = self.create_publisher(Twist, 'cmd_vel', 1)
        self.speech_publisher = self.create_publisher(String, 'say', 10)
        self.who_spoke_client = self.create_client(WhoSpoke, 'speaking/who_spoke')
        latched_qos = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.create_subscription(
            SpeakingStatus, 'speaking/active_speaker', self.on_active_speaker, latched_qos
        )
        self.create_subscription(SpeakingStatusArray, 'speaking/status', self.on_status, 10)
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_timer(HEARTBEAT_CHECK_PERIOD_S, self.check_heartbeat, clock=steady_clock)

    def on_active_speaker(self, floor: SpeakingStatus) -> None:
        """Track who holds the conversational floor, and react when their turn ends.

        If they finished speaking, ask `who_spoke` whether they faced the robot during the turn.
        """
        person_id = floor.previous_holder
        # The topic is latched, so the first message may describe a turn before this node started.
        if person_id and person_id == self.holder_id:
            self.get_logger().info(f'{person_id}: {floor.release}')
            if floor.release == SpeakingStatus.RELEASE_FINISHED:
                request = WhoSpoke.Request(start=floor.previous_start, end=floor.previous_end)
                future = self.who_spoke_client.call_async(request)
                future.add_done_callback(lambda _: self.answer_person(person_id, future.result()))
        self.holder_id = floor.person_id
        self.last_message_time_s = time.monotonic()

    def answer_person(self, person_id: str, response: WhoSpoke.Response) -> None:
        """Answer a person who mostly faced the robot, unless someone has taken the floor since."""
        was_addressed = any(
            speaker.person_id == person_id and speaker.facing_share >= MIN_FACING_SHARE
            for speaker in response.speakers
        )
        if was_addressed and not self.holder_id:
            greeting = 'One moment, please' if person_id in self.greeted_ids else 'Welcome'
            self.greeted_ids.add(person_id)
            self.speech_publisher.publish(String(data=f'{greeting}, {person_id}.'))

    def on_status(self, message: SpeakingStatusArray) -> None:
        """Turn toward the floor holder if they face the robot, and otherwise stop."""
        self.last_message_time_s = time.monotonic()
        bearing_rad = 0.0  # Positive to the left.
        for status in message.statuses:
            if status.has_floor and status.facing >= MIN_FACING:
                bearing_rad = math.atan2(-status.direction.x, status.direction.z)
        yaw_rate_rad_s = YAW_GAIN_PER_S * bearing_rad
        self.set_yaw_rate(max(-MAX_YAW_RATE_RAD_S, min(yaw_rate_rad_s, MAX_YAW_RATE_RAD_S)))

    def check_heartbeat(self) -> None:
        """Stop turning if vad_node has stopped publishing while someone has the floor."""
        if self.holder_id and time.monotonic() - self.last_message_time_s > HEARTBEAT_TIMEOUT_S:
            self.get_logger().info(f'{self.holder_id}: lost, since the heartbeat has stopped')
            self.holder_id = ''
            self.set_yaw_rate(0.0)

    def set_yaw_rate(self, yaw_rate_rad_s: float) -> None:
        """Publish the rate. A zero rate is published once, so that other nodes can use cmd_vel."""
        if yaw_rate_rad_s == 0 and not self.is_turning:
            return
        self.is_turning = yaw_rate_rad_s != 0
        twist = Twist()
        twist.angular.z = yaw_rate_rad_s
        self.velocity_publisher.publish(twist)


def main() -> int:
    """Run the receptionist until a signal arrives, and then stop the base."""
    with open_ros_session() as stop_event:
        node = TurnToSpeaker()
        spin_until_stopped(node, stop_event)
        node.set_yaw_rate(0.0)
    return 0


if __name__ == '__main__':
    sys.exit(main())
