"""Runs one SQLite statement per line of input: its parameters as JSON, a tab, SQL."""

import json
import sqlite3
import sys

database = sqlite3.connect(":memory:", isolation_level=None)
for line in sys.stdin:
    parameters, statement = line.split("\t")
    cursor = database.execute(statement, json.loads(parameters))
    rows = cursor.fetchall()
    print(rows if cursor.description else cursor.rowcount, flush=True)
