"""The kernel language and the PTX front end, lowered to LLVM IR and compiled."""
