"""The node with the messages that real cameras and person detectors send."""

import array
import importlib.util
import itertools
import math
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from clips import add_still_photograph, get_face_box
from hri_msgs.msg import IdsList, NormalizedRegionOfInterest2D
from node_harness import STAMP_OFFSET_NS
from rclpy.qos import qos_profile_sensor_data
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Bool, String
from vad_ros.msg import SpeakingEvent, SpeakingStatus

from vad_ros import Box, Detection
from vad_ros.benchmarks.video_perturbations import estimate_person_box
from vad_ros.core import MILLISECOND, SECOND, get_stamp
from vad_ros.inputs.detection_messages import DetectionParser
from vad_ros.inputs.images import decode_raw_image
from vad_ros.nodes.harness.player import DETECTION_ARRAY_TYPE, MESSAGE_FACTORY
from vad_ros.nodes.ros_utils import create_image_message, get_message_type
from vad_ros.nodes.runtime.health_monitor import HealthMonitor
from vad_ros.nodes.settings import NodeSettings

# The size of the talking clip beside its still photograph.
PAIR_WIDTH_PX = 352
PAIR_HEIGHT_PX = 144


def create_labeled_detections(detections, stamp, class_id, score=0.9):
    """Return a `Detection2DArray` in which every detection has this class and score."""
    message = MESSAGE_FACTORY.create_detection_array(stamp, detections, class_id)
    for detection in message.detections:
        detection.results[0].hypothesis.score = score
    return message


def create_detection_parser():
    return DetectionParser(HealthMonitor(now_s=0).increment_counter)


def apply_letterbox(box):
    """Map a box from the pair image to a 640 x 640 network input with bars above and below."""
    scale = 640 / PAIR_WIDTH_PX
    return box.scale(scale, scale).translate(0, (640 - PAIR_HEIGHT_PX * scale) / 2)


def test_node_adapts_from_best_effort_raw_to_reliable_compressed_images(harness, talking_clip):
    harness.replace_image_publisher(Image, qos_profile_sensor_data)
    harness.start_node()
    harness.wait_until(harness.has_image_subscriber)
    harness.wait_until(harness.has_detection_subscriber)
    harness.play_in_real_time(talking_clip, harness.send_frame, harness.get_open_turns)

    stamp_offset_ns = STAMP_OFFSET_NS + 1000 * SECOND

    def send_compressed_frame(recorded_frame):
        stamp = stamp_offset_ns + recorded_frame.frame.stamp
        harness.detection_publisher.publish(
            MESSAGE_FACTORY.create_detection_array(stamp, recorded_frame.detections.people)
        )
        _, jpeg = cv2.imencode('.jpg', recorded_frame.frame.pixels)
        image = CompressedImage(
            header=MESSAGE_FACTORY.create_header(stamp),
            format='rgb8; png',  # Deliberately wrong: the content decides.
            data=array.array('B', jpeg.tobytes()),
        )
        harness.image_publisher.publish(image)

    harness.replace_image_publisher(CompressedImage, 10)
    harness.wait_until(harness.has_image_subscriber)
    harness.play_recording(talking_clip[:75], send_compressed_frame, stamp_offset_ns)
    speaking_ids = {
        status.person_id
        for status in harness.status_arrays[-1].statuses
        if status.state == SpeakingStatus.SPEAKING
    }
    assert speaking_ids == {'driver'}


@pytest.mark.parametrize(
    ('detection_id', 'class_id', 'parameters', 'to_network_pixels'),
    [
        pytest.param(
            '15',
            '15',
            {'person_classes': [15], 'detector_width': 300, 'detector_height': 300},
            lambda box: box.scale(300 / PAIR_WIDTH_PX, 300 / PAIR_HEIGHT_PX),
            id='depthai 2',
        ),
        pytest.param(
            '',
            'person',
            {'detector_width': 512, 'detector_height': 288, 'detector_fit': 'crop'},
            lambda box: box.translate(-48, 0).scale(2, 2),
            id='depthai 3',
        ),
        pytest.param(
            '',
            '0',
            {'detector_width': 640, 'detector_height': 640, 'detector_fit': 'letterbox'},
            apply_letterbox,
            id='isaac',
        ),
    ],
)
def test_person_boxes_in_network_pixels_at_5_hz_without_usable_ids(
    harness, talking_clip, detection_id, class_id, parameters, to_network_pixels
):
    distractor_box = Box(5, 200, 60, 290)
    other_class = create_labeled_detections([Detection(distractor_box, '62')], 0, '62')
    low_score = create_labeled_detections(
        [Detection(distractor_box, detection_id)], 0, class_id, score=0.1
    )

    def send_frame(recorded_frame):
        if recorded_frame.frame_index % 6 == 0:
            people = [
                Detection(to_network_pixels(estimate_person_box(face.box)), detection_id)
                for face in recorded_frame.detections.people
            ]
            stamp = STAMP_OFFSET_NS + recorded_frame.frame.stamp
            message = create_labeled_detections(people, stamp, class_id)
            message.detections += other_class.detections + low_score.detections
            harness.detection_publisher.publish(message)
        harness.send_image(recorded_frame)

    harness.start_node(box_kind='person', **parameters)
    harness.play_recording(add_still_photograph(talking_clip[:90]), send_frame)
    assert {status.person_id for status in harness.statuses} == {'track1', 'track2'}
    assert harness.get_speaker_ids() == {'track1'}


def test_id_equal_to_the_class_label_is_ignored_until_ids_prove_distinct():
    parser = create_detection_parser()

    def parse_ids(*detection_ids):
        detections = [Detection(Box(0, 0, 9, 9), detection_id) for detection_id in detection_ids]
        message = create_labeled_detections(detections, stamp=1, class_id='0')
        return [detection.id for detection in parser.parse_message(message, NodeSettings()).people]

    assert parse_ids('0') == ['']
    assert parse_ids('0', '0') == ['', '']
    assert parse_ids('0', '1') == ['0', '1']
    assert parse_ids('0') == ['0']


def test_yolo_message_fields_are_parsed():
    bbox = SimpleNamespace(
        center=SimpleNamespace(position=SimpleNamespace(x=50.0, y=60.0)),
        size=SimpleNamespace(x=20.0, y=40.0),
    )
    yolo_detections = [
        SimpleNamespace(class_id=class_id, class_name=class_name, score=0.9, id='7', bbox=bbox)
        for class_id, class_name in ((0, 'Person'), (56, 'chair'), (0, 'forklift'))
    ]
    message = SimpleNamespace(header=MESSAGE_FACTORY.create_header(5), detections=yolo_detections)

    by_name = create_detection_parser().parse_message(message, NodeSettings(detector='yolo_msgs'))
    assert by_name.stamp == 5
    assert by_name.people == [Detection(Box(40, 40, 60, 80), '7')]

    settings = NodeSettings(detector='yolo_msgs', person_classes=[56])
    by_class_id = create_detection_parser().parse_message(message, settings)
    assert len(by_class_id.people) == 1


@pytest.mark.skipif(not importlib.util.find_spec('yolo_msgs'), reason='needs yolo_msgs')
def test_yolo_ros_detections_keep_their_ids(harness, talking_clip):
    from yolo_msgs.msg import Detection as YoloDetection
    from yolo_msgs.msg import DetectionArray

    def send_frame(recorded_frame):
        if recorded_frame.frame_index % 3 == 0:
            box = estimate_person_box(get_face_box(recorded_frame))
            detection = YoloDetection(class_name='person', score=0.9, id='7')
            detection.bbox.center.position.x = box.x
            detection.bbox.center.position.y = box.y
            detection.bbox.size.x = box.width
            detection.bbox.size.y = box.height
            header = MESSAGE_FACTORY.create_header(STAMP_OFFSET_NS + recorded_frame.frame.stamp)
            harness.detection_publisher.publish(
                DetectionArray(header=header, detections=[detection])
            )
        harness.send_image(recorded_frame)

    harness.replace_detection_publisher(DetectionArray, 10)
    harness.start_node(detector='yolo_msgs', box_kind='person')
    harness.play_recording(talking_clip[:75], send_frame)
    assert harness.get_speaker_ids() == {'7'}


@pytest.mark.parametrize('entity_type', ['faces', 'bodies'])
def test_ros4hri_unstamped_regions_give_is_speaking_for_each_id(harness, talking_clip, entity_type):
    namespace = f'humans/{entity_type}'
    ids_publisher = harness.create_publisher(IdsList, f'{namespace}/tracked', 1)
    region_publishers = {}
    is_speaking_messages = {'talker': [], 'still': []}
    for person_id, messages in is_speaking_messages.items():
        region_publishers[person_id] = harness.create_publisher(
            NormalizedRegionOfInterest2D, f'{namespace}/{person_id}/roi', 1
        )
        harness.create_subscription(
            Bool, f'{namespace}/{person_id}/is_speaking', messages.append, 10
        )

    def send_frame(recorded_frame):
        ids_publisher.publish(IdsList(ids=['talker', 'still', '9 ../{bad}']))
        for face in recorded_frame.detections.people:
            box = face.box if entity_type == 'faces' else estimate_person_box(face.box)
            x1, y1, x2, y2 = box.scale(1 / PAIR_WIDTH_PX, 1 / PAIR_HEIGHT_PX)
            region = NormalizedRegionOfInterest2D(xmin=x1, ymin=y1, xmax=x2, ymax=y2)
            region_publishers[face.id].publish(region)
        harness.send_image(recorded_frame)

    def has_reported_speech_and_invalid_id():
        has_speech = any(message.data for message in is_speaking_messages['talker'])
        return has_speech and harness.has_diagnostic('Ignored the id')

    harness.start_node(detector=f'hri_{entity_type}', hri_namespace='humans')
    recording = list(add_still_photograph(talking_clip))
    harness.play_in_real_time(recording, send_frame, has_reported_speech_and_invalid_id)
    assert {message.data for message in is_speaking_messages['still']} == {False}
    ids_publisher.publish(IdsList())
    harness.wait_until(lambda: not region_publishers['talker'].get_subscription_count())


def test_builtin_detector_works_on_unstamped_images(harness, talking_clip):
    def send_unstamped_image(recorded_frame):
        header = MESSAGE_FACTORY.create_header(0)
        harness.image_publisher.publish(create_image_message(recorded_frame.frame.pixels, header))

    harness.start_node(detector='builtin')
    harness.play_in_real_time(talking_clip, send_unstamped_image, harness.get_speaker_ids)
    (speaker_id,) = harness.get_speaker_ids()
    assert speaker_id.startswith('track')


def test_bag_on_simulated_time_can_pause_loop_and_seek(harness, talking_clip):
    paused_time_ns = 5 * SECOND
    clock_publisher = harness.create_publisher(Clock, '/clock', 1)
    clock_message = Clock(clock=MESSAGE_FACTORY.create_time(paused_time_ns))
    harness.start_node(use_sim_time=True)
    clock_publisher.publish(clock_message)
    for jump_count, stamp_offset_ns in enumerate((10 * SECOND, SECOND, 1000 * SECOND)):
        harness.play_recording(talking_clip[:3], stamp_offset_ns=stamp_offset_ns)
        harness.wait_until(lambda: not harness.get_open_turns())
        harness.play_until_speaking(talking_clip[3:], stamp_offset_ns)
        event_types = [event.kind for event in harness.events]
        assert event_types.count(SpeakingEvent.LOST) == jump_count
    harness.create_timer(0.05, lambda: clock_publisher.publish(clock_message))
    harness.wait_until(lambda: get_stamp(harness.status_arrays[-1]) == paused_time_ns)
    assert harness.wait_for_diagnostic_values()['time_jumps_total'] == '2'


def test_invalid_messages_are_counted_and_the_speaker_is_still_detected(harness, talking_clip):
    def send_frame(recorded_frame):
        if recorded_frame.frame_index not in (10, 20, 30):
            harness.send_frame(recorded_frame)
            return
        stamp = STAMP_OFFSET_NS + recorded_frame.frame.stamp
        header = MESSAGE_FACTORY.create_header(stamp)
        image = create_image_message(recorded_frame.frame.pixels, header)
        people = [Detection(Box(math.nan, 0, 9, 9))]
        if recorded_frame.frame_index == 10:
            image.data = image.data[:99]
        elif recorded_frame.frame_index == 20:
            image.encoding = 'x'
            people *= 300  # Too many, so the whole message is invalid.
        else:
            image.width = 0
        harness.detection_publisher.publish(MESSAGE_FACTORY.create_detection_array(stamp, people))
        harness.image_publisher.publish(image)

    harness.start_node()
    harness.play_recording(talking_clip[:90], send_frame)
    values = harness.wait_for_diagnostic_values()
    assert values['images_invalid_total'] == '3'
    assert values['boxes_invalid_total'] == '2'
    assert values['detections_invalid_total'] == '1'
    assert harness.get_speaker_ids() == {'driver'}


def test_log_and_diagnostics_name_each_cause_of_missing_output(harness, talking_clip):
    harness.destroy_publisher(harness.image_publisher)
    harness.replace_detection_publisher(String, 1)
    harness.start_node(reliability='reliable')
    harness.wait_for_diagnostic(f'No publisher on {harness.get_namespace()}/image')
    harness.wait_for_diagnostic('has type std_msgs/msg/String')
    harness.wait_until(lambda: 'No publisher on' in harness.read_log())

    harness.image_publisher = harness.create_publisher(Image, 'image', qos_profile_sensor_data)
    harness.wait_for_diagnostic('Incompatible QoS')

    harness.replace_image_publisher(Image, 10)
    harness.replace_detection_publisher(get_message_type(DETECTION_ARRAY_TYPE), 10)
    recorded_frame = talking_clip[0]
    image_stamps = itertools.count(STAMP_OFFSET_NS, 40 * MILLISECOND)

    def send_frame_with_stale_detections():
        image_stamp = next(image_stamps)
        detection_stamp = image_stamp - 3200 * MILLISECOND
        harness.detection_publisher.publish(
            create_labeled_detections(recorded_frame.detections.people, detection_stamp, 'person')
        )
        header = MESSAGE_FACTORY.create_header(image_stamp)
        harness.image_publisher.publish(create_image_message(recorded_frame.frame.pixels, header))

    harness.create_timer(0.04, send_frame_with_stale_detections)
    harness.wait_for_diagnostic('stamps are 3.2 s apart')


@pytest.mark.parametrize(
    ('encoding', 'channel_count', 'dtype'),
    [
        ('bgr8', 3, 'u1'),
        ('rgb8', 3, 'u1'),
        ('bgra8', 4, 'u1'),
        ('rgba8', 4, 'u1'),
        ('mono8', 1, 'u1'),
        ('mono16', 1, 'u2'),
        ('yuv422', 2, 'u1'),
        ('yuv422_yuy2', 2, 'u1'),
        ('bayer_rggb8', 1, 'u1'),
        ('bayer_bggr8', 1, 'u1'),
        ('bayer_gbrg8', 1, 'u1'),
        ('bayer_grbg8', 1, 'u1'),
    ],
)
def test_decoded_pixels_match_cv_bridge(encoding, channel_count, dtype):
    cv_bridge = pytest.importorskip('cv_bridge', reason="needs ROS 2's cv_bridge")
    width = 32
    height = 24
    row_bytes = width * channel_count * np.dtype(dtype).itemsize
    pixel_bytes = array.array('B', np.random.default_rng(0).bytes(height * row_bytes))
    image = Image(width=width, height=height, step=row_bytes, encoding=encoding, data=pixel_bytes)
    frame = decode_raw_image(0, image)
    expected_rgb = cv_bridge.CvBridge().imgmsg_to_cv2(image, 'rgb8')
    np.testing.assert_array_equal(frame.to_rgb(frame.pixels), expected_rgb)
