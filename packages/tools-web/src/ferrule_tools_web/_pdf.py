"""The text of a PDF file."""

import time
from io import BytesIO

from pypdf import PdfReader
from pypdf.errors import FileNotDecryptedError

from ferrule_tools_web._errors import WebError

MAX_PAGE_BYTES = 5_000_000  # a page is parsed whole before the time can be checked


def pdf_text(data: bytes, timeout: float) -> str:
    """Each page under its number. A page that is damaged, or those that there is no time for, become a note."""
    deadline = time.monotonic() + timeout

    def check_time(*_: object) -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    try:
        pages = list(PdfReader(BytesIO(data)).pages)
    except FileNotDecryptedError:
        raise WebError("This PDF file needs a password: find another source.") from None
    except Exception as error:  # pypdf raises many kinds on a damaged file
        raise WebError("This PDF file is damaged: find another source.") from error
    parts = []
    for number, page in enumerate(pages, 1):
        try:
            if (drawing := page.get_contents()) is not None and len(drawing.get_data()) > MAX_PAGE_BYTES:
                parts.append(f"[PDF page {number} is too complex to read.]")
            elif text := page.extract_text(visitor_operand_before=check_time).strip():
                parts.append(f"[PDF page {number}]\n{text}")
        except TimeoutError:
            parts.append(f"[PDF pages {number} to {len(pages)} were not read: that takes more than {timeout:g} s.]")
            break
        except Exception:
            parts.append(f"[PDF page {number} is damaged.]")
    # A font's table may map a glyph to half a character, which could not be sent to a model.
    return "\n\n".join(parts).encode(errors="replace").decode() or "This PDF file has no text. It may be a scan."
