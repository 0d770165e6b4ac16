"""Draws docs/images/speed.svg from the table of docs/performance.md that compares libtrainer with cuDNN."""

import itertools
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
HEADER = ["Shape", "Best cuDNN", "libtrainer", "Times as fast"]

WIDTH, LEFT, RIGHT, TOP, ROW = 720, 110, 56, 58, 22
# The background stays clear, and a picture can't know its page's theme, so both colours suit white and black.
INK, BAR = "#747d87", "#2f81f7"


def cells(line: str) -> list[str]:
    return [cell.strip(" `*") for cell in line.strip().strip("|").split("|")]


def read_speedups(page: str) -> list[tuple[str, float]]:
    lines = itertools.dropwhile(lambda line: cells(line)[: len(HEADER)] != HEADER, page.splitlines())
    rows = [cells(line) for line in itertools.takewhile(lambda line: line.startswith("|"), lines)][2:]
    if not rows:
        raise SystemExit(f"no table starts with | {' | '.join(HEADER)} |")
    return sorted(((row[0], float(row[3])) for row in rows), key=lambda row: -row[1])


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def draw(speedups: list[tuple[str, float]]) -> str:
    unit = (WIDTH - LEFT - RIGHT) / max(1, speedups[0][1])
    bottom = TOP + ROW * len(speedups)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {bottom + 8}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="14" fill="{INK}">',
        text(LEFT, 20, "Forward and backward: times as fast as the best cuDNN", 'font-weight="bold"'),
        text(LEFT + unit, TOP - 12, "cuDNN", 'text-anchor="middle" font-size="12"'),
    ]
    for index, (shape, speedup) in enumerate(speedups):
        y = TOP + ROW * index
        parts += [
            text(LEFT - 10, y + 15, shape, 'text-anchor="end"'),
            f'<rect x="{LEFT}" y="{y + 3}" width="{unit * speedup:.1f}" height="15" rx="2" fill="{BAR}"/>',
            # A label never crosses cuDNN's line.
            text(LEFT + unit * max(1, speedup) + 7, y + 15, f"{speedup:g}×", 'font-weight="bold"'),
        ]
    parts.append(f'<path d="M{LEFT + unit:.1f} {TOP - 6}V{bottom}" stroke="{INK}" stroke-width="1.5"/>')
    return "\n".join([*parts, "</svg>", ""])


def main() -> None:
    speedups = read_speedups((DOCS / "performance.md").read_text(encoding="utf-8"))
    (DOCS / "images" / "speed.svg").write_text(draw(speedups), encoding="utf-8")


if __name__ == "__main__":
    main()
