"""Usage: with_sqlite_utils.py FILE FIRST LAST. Applies those transforms, and writes after each."""
import sys

import sqlite_utils

files = sqlite_utils.Database(sys.argv[1]).table("files")
HISTORY = [
    lambda: files.create({"id": int, "name": str, "size": int, "content": bytes}, pk="id"),
    lambda: files.transform(drop={"size"}),
    lambda: files.transform(rename={"name": "path"}, column_order=("id", "content")),
]
for step in range(int(sys.argv[2]), int(sys.argv[3]) + 1):
    HISTORY[step - 1]()
    files.insert({"id": step, "content": bytes([step, 255])})
