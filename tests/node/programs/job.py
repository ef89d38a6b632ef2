"""Lists at once, writes, and ends."""

from pathlib import Path

from in_pod import CONFIGMAPS, call

print("first list:", call(CONFIGMAPS).headers["Cache-Status"])
print("write:", call(CONFIGMAPS, {"metadata": {"generateName": "by-the-job-"}}).status)
print("vault token:", bool(Path("/vault/token").read_text()))
