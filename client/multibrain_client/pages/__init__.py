"""The pages that a site writes for itself. Each is one file, with no script and no link out."""

from jinja2 import Environment, PackageLoader, StrictUndefined

MOST_LINES = 2000
"""Of a table of people. The CSV file beside the page has them all."""

_PAGES = Environment(
    loader=PackageLoader(__name__, "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
)


def render(page: str, **values: object) -> str:
    """Fill in one of the site's HTML templates, escaping every value."""
    return _PAGES.get_template(page).render(values)
