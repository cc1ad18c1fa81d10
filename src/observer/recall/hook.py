"""The hook's process: one request on stdin, at most one reply on stdout, and always exit 0.

With OBSERVER_HOOK_STRICT=1, as in `doctor` and the tests, a failure shows on stderr and exits 1.
"""

import _signal
import gc
import posix
import sys

DEADLINE_SECS = 2
STRICT_VARIABLE = "OBSERVER_HOOK_STRICT"
CAPTURE, MCP = "capture", "mcp"  # the launcher's arguments, beside the agents' names


def main(home: str, agent: str) -> None:
    if posix.environ.get(b"OBSERVER_NO_HOOK"):
        return  # a client that runs as the curator gets no lessons and is not logged
    # These two need our dependencies, which this interpreter was started without.
    python = sys.executable
    if agent == CAPTURE:
        posix.execv(python, [python, "-I", "-m", "observer.agents.capture", home])
    if agent == MCP:
        posix.putenv("OBSERVER_HOME", home)
        posix.execv(python, [python, "-P", "-m", "observer", "mcp"])
    is_strict = posix.environ.get(STRICT_VARIABLE.encode()) == b"1"

    def give_up(*_: object) -> None:
        if is_strict:
            posix.write(2, b"No answer within %d s\n" % DEADLINE_SECS)
        posix._exit(int(is_strict))

    # Nothing may block the agent: not a stdin that stays open, nor a stalled disk.
    _signal.signal(_signal.SIGALRM, give_up)
    _signal.alarm(DEADLINE_SECS)
    gc.disable()  # before the imports, which make most of the objects
    try:
        from observer.agents.spec import AGENTS
        from observer.core import plain_json
        from observer.recall.dispatch import HookCall

        client, sent = AGENTS[agent], plain_json.loads(sys.stdin.buffer.read().decode(errors="replace"))
        if (request := client.standard_request(sent)) is not None:
            call = HookCall(home, agent, request)
            if reply := call.reply():
                lines = map(plain_json.dumps, client.own_replies(reply))
                sys.stdout.buffer.write("\n".join(lines).encode(errors="replace"))
                sys.stdout.buffer.flush()
            call.record()
    except BaseException:
        if is_strict:
            raise
    posix._exit(0)
