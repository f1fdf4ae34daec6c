"""Writes a zip whose bytes follow from its files' names and contents alone.

write_zip.py OUTPUT (NAME FILE)...
"""

import stat
import sys
import zipfile
from pathlib import Path

if __name__ == "__main__":
    output, *words = sys.argv[1:]
    with zipfile.ZipFile(output, "w") as archive:
        for name, file in sorted(zip(words[::2], words[1::2], strict=True)):
            member = zipfile.ZipInfo(name)  # dated 1980
            member.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(member, Path(file).read_bytes(), zipfile.ZIP_DEFLATED)
