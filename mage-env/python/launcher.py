"""Runs an adapter from source text: python -c LAUNCHER MODULE ADAPTER [ARGUMENT]..."""

import sys

# With -c the working folder leads the path, where a stray random.py would shadow the real one.
sys.path[:] = [entry for entry in sys.path if entry]

for name in ("mage_bridge", "__main__"):
    module = sys.modules.setdefault(name, type(sys)(name))
    exec(compile(sys.argv.pop(1), f"<{name}>", "exec"), vars(module))
