"""A disk that fills up."""

import resource
import sys
from contextlib import contextmanager
from unittest import mock

FULL = "File too large"  # what the limit's error says where a disk's would say "No space left on device"


@contextmanager
def disk_full_after(nbytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, before[1]))
    try:
        with mock.patch.object(sys, "dont_write_bytecode", True):  # an import would keep its file cut short
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
