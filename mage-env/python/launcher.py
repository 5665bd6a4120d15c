"""Loads modules from text, up to __main__: python -c LAUNCHER [NAME SOURCE]... [ARGUMENT]..."""

import sys

# With -c the working folder leads the path, where a stray random.py would shadow the real one.
sys.path[:] = [entry for entry in sys.path if entry]

name = ""
while name != "__main__":
    name, source = sys.argv.pop(1), sys.argv.pop(1)
    module = sys.modules.setdefault(name, type(sys)(name))
    exec(compile(source, f"<{name}>", "exec"), vars(module))
