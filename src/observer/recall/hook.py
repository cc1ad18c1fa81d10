"""The hook's process: one request on stdin, at most one reply on stdout, and always exit 0."""

import _signal
import gc
import posix
import sys

DEADLINE_SECS = 2


def main(home: str, agent: str) -> None:
    # Nothing may hold up the agent: not a stdin that stays open, nor a stalled disk.
    _signal.signal(_signal.SIGALRM, lambda *_: posix._exit(0))
    _signal.alarm(DEADLINE_SECS)
    gc.disable()  # before the imports, which make most of the objects
    try:
        from observer.core import plain_json
        from observer.recall.hook_call import HookCall

        request = plain_json.loads(sys.stdin.buffer.read().decode(errors="replace"))
        call = HookCall(home, agent, request)
        if reply := call.reply():
            sys.stdout.buffer.write(plain_json.dumps(reply).encode(errors="replace"))
            sys.stdout.buffer.flush()
        call.record()
    finally:
        # Errors end here too. `observer doctor` runs the hook and reports one that stays silent.
        posix._exit(0)
