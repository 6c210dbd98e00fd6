# From mgonzs13's package of the same name. Its parts are renamed here, since two of their names
# clash with those of ros-drivers. The bytes are the same, and the type hash is not.
std_msgs/Header header
Audio audio
