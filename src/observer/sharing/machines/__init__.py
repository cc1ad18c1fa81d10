"""The parts of `sharing/sync.py`: what travels between machines, and how two versions become one."""
