"""Read and write ROS bags without ROS.

Every module except `paths` imports the bag libraries, which a robot installation does not include.
"""

__all__ = ['paths', 'reader', 'statuses', 'storage', 'typestore', 'writer']
