"""Queuing of image and detection messages by arrival time."""

from collections import Counter
from types import SimpleNamespace

import pytest

from vad_ros import Box, Detection
from vad_ros.core import MAX_DETECTIONS, SECOND
from vad_ros.core.settings import MessageSettings
from vad_ros.inputs.message_queue import MessageQueue
from vad_ros.turns.messages import MessageFactory

MESSAGE_FACTORY = MessageFactory(lambda _, **fields: SimpleNamespace(**fields))
IMAGE_MESSAGE = SimpleNamespace(
    width=4, height=2, step=4, encoding='mono8', is_bigendian=0, data=bytes(8)
)
DETECTION = Detection(Box(0, 0, 2, 2))


@pytest.fixture
def counters():
    return Counter()


def create_queue(counters, **settings):
    def increment_counter(name, amount=1, *, detail=''):
        counters[name] += amount

    return MessageQueue(MessageSettings(**settings), increment_counter)


def pop_detection_messages(message_queue):
    """Decode the oldest image, and return the detection messages that accompany it."""
    _, messages = message_queue.decode_image(message_queue.pop_image())
    return messages


def test_image_waits_until_its_detections_arrive_or_detection_wait_elapses(counters):
    message_queue = create_queue(counters, detection_wait=0.5)
    message_queue.add_image(IMAGE_MESSAGE, SECOND, arrival_time_s=3.0)
    earlier_stamp = SECOND // 10

    message_queue.add_detections(MESSAGE_FACTORY.create_detection_array(earlier_stamp, [DETECTION]))
    assert message_queue.get_remaining_wait_s(3.125) == 0.375
    assert message_queue.get_remaining_wait_s(3.5) == 0

    message_queue.add_detections(MESSAGE_FACTORY.create_detection_array(SECOND, []))
    assert message_queue.get_remaining_wait_s(3.125) == 0
    stamps = [message.stamp for message in pop_detection_messages(message_queue)]
    assert stamps == [earlier_stamp, SECOND]


def test_detections_of_an_invalid_image_are_mapped_to_the_next_image(counters):
    message_queue = create_queue(counters, detector_width=2, detector_height=2)
    too_many_detections = [DETECTION] * (MAX_DETECTIONS + 1)
    message_queue.add_detections(MESSAGE_FACTORY.create_detection_array(1, [DETECTION]))
    message_queue.add_detections(MESSAGE_FACTORY.create_detection_array(1, too_many_detections))
    message_queue.add_image(None, 1, arrival_time_s=0.0)
    message_queue.add_image(IMAGE_MESSAGE, 1, arrival_time_s=0.0)

    assert message_queue.decode_image(message_queue.pop_image()) is None
    (message,) = pop_detection_messages(message_queue)

    assert message.people == [Detection(Box(0, 0, 4, 2))]
    assert counters['images_invalid'] == 1
    assert counters['detections_invalid'] == 1


def test_expired_and_untracked_hri_regions_are_discarded(counters):
    message_queue = create_queue(counters, detector='hri_faces')
    header = MESSAGE_FACTORY.create_header(0)
    region = SimpleNamespace(header=header, xmin=0, ymin=0, xmax=1, ymax=1)
    message_queue.add_region('expired', region, arrival_time_s=0.0)
    message_queue.add_region('untracked', region, arrival_time_s=0.9)
    message_queue.add_region('current', region, arrival_time_s=0.9)
    message_queue.set_tracked_ids(['expired', 'current'])
    message_queue.add_image(IMAGE_MESSAGE, 1, arrival_time_s=1.0)

    (message,) = pop_detection_messages(message_queue)

    assert [detection.id for detection in message.people] == ['current']
