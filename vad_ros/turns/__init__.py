"""From probabilities to states, turn events, the floor, the history and the output messages."""

__all__ = [
    'conversation',
    'events',
    'floor',
    'history',
    'hysteresis',
    'messages',
    'output_messages',
    'state_machine',
]
