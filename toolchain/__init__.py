"""The LLVM tools with their lock and installer: assemble, link, disassemble, read a code object."""
