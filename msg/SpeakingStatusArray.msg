# Everyone in view. Sent at least once a second even with no input, so it is also the heartbeat.

std_msgs/Header header  # The newest image's; stamped by the node's clock when there is none.
SpeakingStatus[] statuses
bool unexplained_voice  # A voice is heard, and nobody in view is found to be speaking.
