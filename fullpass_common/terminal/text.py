"""Users' text, numbers and tables, as they are shown to a person."""

from collections.abc import Sequence


def plain(text: str) -> str:
    """A user's text, with whatever a terminal would act on written out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def figure(value: float, digits: int = 3) -> str:
    """Rounded for reading. The digits before the point all stay, up to a trillion."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.0%}" if share in (0, 1) or 0.1 <= share < 0.99 else f"{share:.1%}"


def metric(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.3f}" if value == 0 or 0.01 <= abs(value) < 1e4 else f"{value:.3g}"


def table(rows: Sequence[Sequence[str]], left: int) -> str:
    """Indented columns, of which the first `left` are aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = ["<"] * left + [">"] * (len(widths) - left)
    lines = ("  ".join(f"{cell:{s}{w}}" for cell, s, w in zip(row, sides, widths, strict=True)) for row in rows)
    return "\n".join(f"  {line}".rstrip() for line in lines)
