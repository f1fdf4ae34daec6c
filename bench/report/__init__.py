"""An owner's report: everything verified and timed on one card, in one file."""
