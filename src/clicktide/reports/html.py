"""Build an HTML page as a tree of elements.

Text becomes only a text node or an attribute value, so values from the logs cannot inject markup.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from clicktide.storage.atomic import write_atomically

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 980px; margin: 2.5em auto; padding: 0 1.2em }
h1 { font-size: 1.8em; margin-bottom: 0; overflow-wrap: anywhere }
h2 { font-size: 1.2em; margin: 2.2em 0 .4em; padding-bottom: .25em; border-bottom: 1px solid #d8dee6 }
p { margin: .5em 0; overflow-wrap: anywhere }
.note, figcaption, .tile span { color: #566273; font-size: .9em }
.lead { font-size: 1.15em; background: #eef4fb; border-left: 4px solid #1f63b0; padding: .7em 1em; margin: 1.2em 0 }
.row { display: flex; flex-wrap: wrap; gap: 12px 20px }
.tile { flex: 1 1 130px; background: #f5f7fa; padding: .6em 1em; border-radius: 6px }
.tile b { display: block; font-size: 1.5em }
figure { flex: 1 1 420px; max-width: 480px; margin: .5em 0; break-inside: avoid }
figcaption { font-weight: 600; overflow-wrap: anywhere }
svg { width: 100%; font-size: 11px; fill: #566273 }
.key { font-size: .85em; margin-right: 1em; white-space: nowrap; display: inline-block }
.key i { display: inline-block; width: 14px; height: 4px; margin-right: 5px; vertical-align: middle }
.scroll { overflow-x: auto }
table { border-collapse: collapse; margin: .6em 0; font-variant-numeric: tabular-nums }
th, td { padding: .25em .8em; text-align: right; border-bottom: 1px solid #e8ecf1 }
td + td { white-space: nowrap }
th { color: #566273; font-size: .9em }
th:first-child, td:first-child, .text td, .text th { text-align: left }
td:first-child, .text td { max-width: 44em; overflow-wrap: anywhere; min-width: 7em; white-space: normal }
"""


def create_element(name: str, *children: Element | str, **attributes: object) -> Element:
    """Return the element `name` with `children`, which are elements or text.

    In the keys of `attributes`, leading and trailing underscores are dropped, and the others become hyphens.

    >>> tostring(create_element("p", "<b>", create_element("i", "&"), "!", class_="note"))
    b'<p class="note">&lt;b&gt;<i>&amp;</i>!</p>'
    """
    element = Element(name, {key.strip("_").replace("_", "-"): str(value) for key, value in attributes.items()})
    for child in children:
        if not isinstance(child, str):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + child
        else:
            element.text = (element.text or "") + child
    return element


def create_note(text: str) -> Element:
    """Return a paragraph of `text` in small, gray type."""
    return create_element("p", text, class_="note")


def create_row(*children: Element) -> Element:
    """Return a container that lays out `children` side by side, and wraps them in a narrow window."""
    return create_element("div", *children, class_="row")


def create_tiles(values_by_label: dict[str, str]) -> Element:
    """Return a row with one tile for each entry of `values_by_label`: the value in large type, above its label."""
    elements = [
        create_element("div", create_element("b", value), create_element("span", label), class_="tile")
        for label, value in values_by_label.items()
    ]
    return create_row(*elements)


def create_section(title: str, *children: Element) -> Element:
    """Return a section with the heading `title`, followed by `children`."""
    return create_element("section", create_element("h2", title), *children)


def create_table(headers: Sequence[str], rows: Iterable[Sequence[str]], is_text: bool = False) -> Element:
    """Return a table of `rows` under `headers`. Columns after the first are aligned as numbers, unless `is_text`."""
    head = create_element("thead", create_element("tr", *(create_element("th", header) for header in headers)))
    body = create_element(
        "tbody", *(create_element("tr", *(create_element("td", cell) for cell in cells)) for cells in rows)
    )
    return create_element(
        "div", create_element("table", head, body, class_="text" if is_text else "numbers"), class_="scroll"
    )


def write_page(path: Path, title: str, *children: Element) -> None:
    """Write a page with `title` and `children` to `path` atomically, creating its directory if necessary.

    >>> write_page(Path("page.html"), "Title", create_note("1 < 2"))
    >>> Path("page.html").read_text().partition("<body>")[2]
    '<h1>Title</h1><p class="note">1 &lt; 2</p></body></html>'
    """
    head = create_element(
        "head",
        create_element("meta", charset="utf-8"),
        create_element("meta", name_="viewport", content="width=device-width, initial-scale=1"),
        create_element(
            "meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"
        ),
        create_element("title", title),
        create_element("style", _STYLE),
    )
    page = create_element("html", head, create_element("body", create_element("h1", title), *children), lang="en")
    markup = tostring(page, "unicode", method="html")
    write_atomically(path, b"<!doctype html>\n", markup.encode(errors="replace"), create_parent=True)
