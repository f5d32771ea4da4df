"""Running a protocol, and the folder that records it."""
