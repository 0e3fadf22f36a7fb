"""The storage report."""

import html
import json
from typing import Any


class Report:
    """What a store holds, what has happened to it, and what would help. It is text, or a page in a notebook."""

    def __init__(self, text: str, page: str, figures: str) -> None:
        self._text, self._page, self._figures = text, page, figures

    def to_dict(self) -> dict[str, Any]:
        """The figures, with one entry of `datasets` for each table."""
        figures: dict[str, Any] = json.loads(self._figures)
        return figures

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        # In a frame, so that the page's styles do not reach the notebook.
        height = 380 + 60 * min(len(self.to_dict()["datasets"]), 10)
        style = f"width: 100%; height: {height}px; border: 0"
        return f'<iframe title="Storage report" sandbox style="{style}" srcdoc="{html.escape(self._page)}"></iframe>'
