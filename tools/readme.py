"""Writes README.md from nbs/index.ipynb: its text, its code and its stored outputs."""

import json
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def render() -> str:
    """The README's text. A cell that starts with a directive shows only its Markdown output."""
    blocks = ["<!-- Generated from nbs/index.ipynb by `make readme`. -->"]
    for cell in json.loads((ROOT / "nbs/index.ipynb").read_text(encoding="utf-8"))["cells"]:
        source = "".join(cell["source"])
        if cell["cell_type"] == "markdown":
            blocks.append(source)
        elif not source.startswith("#|"):
            blocks.append(f"```python\n{source}\n```")
        for output in cell.get("outputs", []):
            blocks.append("".join(output.get("data", {}).get("text/markdown", [])))
    text = "\n\n".join(filter(None, blocks)) + "\n"
    return re.sub(r"\]\((?!https?:|#)", "](nbs/", text)


if __name__ == "__main__":
    (ROOT / "README.md").write_text(render(), encoding="utf-8")
