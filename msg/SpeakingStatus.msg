# Whether one person is speaking.

uint8 UNKNOWN=0   # The camera cannot tell; `reason` says why.
uint8 SILENT=1
uint8 SPEAKING=2

string CUE_BODY="body"
string CUE_MOUTH="mouth"
string CUE_VOICE="voice"

string REASON_STARTING="starting"              # Not watched for long enough yet.
string REASON_TOO_SMALL="too_small"            # Too few pixels on the face.
string REASON_TOO_DARK="too_dark"              # The face is too dark, noisy or blank.
string REASON_TOO_BLURRED="too_blurred"        # The face is out of focus or smeared.
string REASON_NO_FACE="no_face"                # No face shows: turned away, covered, or no person.
string REASON_OUT_OF_VIEW="out_of_view"        # The head is out of the image.
string REASON_MOUTH_HIDDEN="mouth_hidden"      # No mouth shows, and the body does not settle it.
string REASON_MOUTH_BUSY="mouth_busy"          # A hand or an object is at a mouth that may be speaking.
string REASON_PROFILE="profile"                # The lips are seen from the side, and may be speaking.
string REASON_MOVING="moving"                  # No mouth shows, and the person or the camera moves.
string REASON_UNSURE="unsure"                  # The image is good, but the motion could be either.
string REASON_FROZEN="frozen"                  # The pixels have stopped changing.
string REASON_MIXED_CAMERAS="mixed_cameras"    # Frames of several cameras share the topic.
string REASON_OVERLAP="overlap"                # Another person's head is in the way.
string REASON_NOT_DETECTED="not_detected"      # The detector has stopped reporting the person.
string REASON_LOW_FRAME_RATE="low_frame_rate"  # Frames are too far apart.
string REASON_OVERLOAD="overload"              # Nearer people take all the CPU, or max_people.
string REASON_ROBOT_SPEAKING="robot_speaking"  # Looks like speech, under the robot's own voice.
string REASON_NO_INPUT="no_input"              # Images have stopped.
string REASON_ERROR="error"                    # Inference failed; see /diagnostics.

string RELEASE_FINISHED="finished"        # They were seen to fall silent. This is when to answer.
string RELEASE_LOST="lost"                # They could not be read any more, and may be speaking on.
string RELEASE_INTERRUPTED="interrupted"  # They were doubtful, and someone else clearly spoke.
string RELEASE_TURNED_AWAY="turned_away"  # They spoke on, outside min_facing or max_distance.

std_msgs/Header header            # The stamp and frame id of the newest image used.
string person_id                  # The detector's id if usable; otherwise ours, which nobody else ever gets.
uint8 state
float32 probability               # Of speaking, calibrated. 0 when nothing could be read.
builtin_interfaces/Time since     # When `state` began, which may be some time before it was known.
sensor_msgs/RegionOfInterest roi  # The person's box, cut to the image.
geometry_msgs/Vector3 direction   # Unit vector to the face in the header's frame; zero without CameraInfo.
string[] cues                     # The CUE_ values that the decision used.
string reason                     # A REASON_ value when UNKNOWN, and otherwise empty.
float32 facing                    # The chance that the face points at the camera. NaN if not known.
float32 distance                  # Metres to the face, along `direction`. NaN if not known.
bool has_floor

# Only on speaking/active_speaker, when someone has just given up the floor.
string previous_holder
string release                          # A RELEASE_ value.
builtin_interfaces/Time previous_start  # When their speech began and ended.
builtin_interfaces/Time previous_end
