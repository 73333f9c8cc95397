"""What nbdev does to each notebook on its way to the site, besides its own steps."""

import re
from pathlib import Path
from typing import Any

from nbdev.process import Processor

UNFOLDED = "internals"  # in this folder, the exported code is the subject


class FoldPlumbing(Processor):
    """Shows `export` cells, which nbdev would drop, behind a fold that names what they define."""

    def cell(self, cell: Any) -> None:
        if cell.cell_type != "code" or not cell.get("source"):
            return
        if cell.directives_.keys() & {"hide", "default_exp"}:
            del cell["source"]
            return
        source = cell.source
        imports = all(re.match(r"(from|import) |[ )#]|$", line) for line in source.splitlines())
        directive = cell.directives_.keys() & {"export", "exports"}
        if imports:
            summary = "Imports" if directive else "Imports for the examples"
        elif directive == {"export"} and UNFOLDED not in Path(self.nb.path_).parts[-3:]:
            names = re.findall(r"^(?:class|def) ([A-Za-z]\w*)", source, re.MULTILINE)
            summary = f"Code: {', '.join(names) or 'details'}"
        else:
            return
        cell.source = f'#| code-fold: true\n#| code-summary: "{summary}"\n{source}'
