"""Work queues: turns events into keys, and hands each key to one worker at a time."""
