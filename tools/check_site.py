"""Fails if the built site has a broken link, raw TeX, or what a progress bar left behind."""

import re
import sys
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

VERBATIM = {"annotation", "code", "script", "style"}


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.links: list[str] = []
        self.ids: set[str | None] = set()
        self.prose, self.verbatim = "", 0
        self.html = path.read_text("utf-8")
        self.feed(self.html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.verbatim += tag in VERBATIM
        self.ids.add(dict(attrs).get("id"))
        self.links += [value for name, value in attrs if name in ("href", "src") and value]

    def handle_endtag(self, tag: str) -> None:
        self.verbatim -= tag in VERBATIM

    def handle_data(self, data: str) -> None:
        self.prose += "" if self.verbatim else data


def faults(site: Path) -> Iterator[str]:
    site = site.resolve()
    pages = {path: Page(path) for path in site.rglob("*.html")}
    if not pages:
        yield f"{site} has no pages"
    for path, page in pages.items():
        for link in map(urlsplit, page.links):
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            lost = link.fragment and target in pages and link.fragment not in pages[target].ids
            published = target.exists() and target.is_relative_to(site)
            if not link.scheme and (lost or not published or target.suffix == ".ipynb"):
                yield f"{path.name} links to {link.geturl()}"
        for found in re.findall(r"\$|\\[a-zA-Z]+", page.prose):
            yield f"{path.name} shows raw TeX: {found}"
        if re.search(r"cell-output-stderr|\d+%\|", page.html):
            yield f"{path.name} shows a warning or a progress bar"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or 0)
