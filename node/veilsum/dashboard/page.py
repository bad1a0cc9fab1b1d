"""The page as one file. Its policy lets no other script run, and lets it load nothing."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import TextIO

import msgspec

from veilsum.audit.auditor import Auditor
from veilsum.audit.report import AuditReport
from veilsum.dashboard.views import overview_of, round_view

_SCRIPTS = (
    *("vendor/uPlot.iife.min.js", "text.js", "table.js", "charts.js", "map.js", "store.js"),
    *("pieces.js", "overview.js", "details.js", "main.js"),
)
_STYLES = ("vendor/uPlot.min.css", "page.css")
_MOST_DETAIL_BYTES = 2**26  # of a report's pages for single rounds; a browser would not open much more


@cache
def _joined(*names: str) -> str:
    return "\n".join((files("veilsum.dashboard") / "static" / name).read_text("utf-8") for name in names)


def _script() -> str:
    return f"/* uPlot:\n{_joined('vendor/uPlot-LICENSE')}*/\n{_joined(*_SCRIPTS)}"


def policy(*, live: bool) -> str:
    script, style = (
        base64.b64encode(hashlib.sha256(t.encode()).digest()).decode() for t in (_script(), _joined(*_STYLES))
    )
    allowed = f"script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:"
    return f"default-src 'none'; base-uri 'none'; form-action 'none'; {allowed}" + "; connect-src 'self'" * live


def live_page() -> str:
    return _opening(live=True) + _closing()


def write_report(file: TextIO, auditor: Auditor, report: AuditReport) -> None:
    """The page, with its data inside. Rounds with findings always have their own pages, and then the latest."""
    rounds, room_bytes = list(auditor.workbook.rounds()) if auditor.inquiry else [], _MOST_DETAIL_BYTES
    file.write(_opening(live=False))
    file.write(_data("news", {"overview": overview_of(auditor, report), "rounds": rounds, "caught_up": True}))
    for summary in reversed(rounds):
        if room_bytes > 0 or summary.findings:
            view = round_view(auditor.workbook, summary.chain_round)
            room_bytes -= file.write(_data(f"round/{summary.chain_round}", view))
    file.write(_closing())


def _opening(*, live: bool) -> str:
    return _joined("page.html").replace("{policy}", policy(live=live)).replace("{style}", _joined(*_STYLES))


def _closing() -> str:
    return f"<script>{_script()}</script>\n</body>\n</html>\n"


def _data(name: str, value: object) -> str:
    text = msgspec.json.encode(value).decode().replace("<", "\\u003c")  # so that no text can end the element
    return f'<script type="application/json" id="{name}">{text}</script>\n'
