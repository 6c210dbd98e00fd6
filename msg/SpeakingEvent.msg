# The start or end of a turn. Each STARTED is followed by exactly one STOPPED or LOST.

uint8 STARTED=1
uint8 STOPPED=2  # The person was seen to fall silent.
uint8 LOST=3     # The person left or became UNKNOWN, time jumped, or the node deactivated.

std_msgs/Header header                # When the speech began, or was last seen, in image time.
string person_id
uint8 kind
builtin_interfaces/Duration duration  # How long the turn lasted. Zero for STARTED.
