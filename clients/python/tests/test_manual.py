"""Runs the Python in docs/python.md, in order, as one program. As a script it tests whichever copy is installed."""

import io
import re
from contextlib import redirect_stdout

import servers


def test_the_manuals_snippets():
    page = (servers.ROOT / "docs/python.md").read_text()
    program = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    with servers.server() as server, redirect_stdout(io.StringIO()) as output:
        exec(program.replace("port=6400", f"host={servers.HOST!r}, port={server.port}"), {})  # noqa: S102
        assert sorted(server.admin.keys()) == [b"nightly", b"{account:1}:balance", b"{account:2}:balance"]
    expected = r"selling with fence \d+\nexporting\nshipping, locked: True\nselling with fence \d+\nreporting\n"
    assert re.fullmatch(expected, output.getvalue())


if __name__ == "__main__":
    test_the_manuals_snippets()
