# Someone who spoke in an interval.

string person_id
float32 share         # Of the interval, in which they spoke.
float32 facing_share  # Of that speech, in which they faced the camera. NaN if not known.
