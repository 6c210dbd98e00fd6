std_msgs/Header header
audio_common_msgs/AudioData audio
