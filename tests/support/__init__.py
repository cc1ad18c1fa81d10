"""What tests share. No test file imports another."""

import sys
from pathlib import Path

# The launcher holds the Python's path, so a command must see the same one in this process as in its own.
# The script may say `python3` where pytest was run by `python`. Set before any import of observer reads it.
_script = Path(sys.executable).with_name("observer")
_named = Path(_script.read_text().partition("\n")[0].removeprefix("#!"))
if _named.parent == _script.parent:
    sys.executable = str(_named)
