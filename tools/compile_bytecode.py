"""Compiles Python sources to bytecode that holds no time and no path of this machine.

compile_bytecode.py (SOURCE OUTPUT NAME)...
"""

import py_compile
import sys

if __name__ == "__main__":
    words = iter(sys.argv[1:])
    for source, output, name in zip(words, words, words, strict=True):
        try:
            mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
            py_compile.compile(source, output, name, doraise=True, invalidation_mode=mode)
        except py_compile.PyCompileError as error:
            sys.exit(error.msg)
