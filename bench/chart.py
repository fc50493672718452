"""The one chart: a pair of bars for each race. Each race has its own scale, since they differ tenfold."""

from xml.sax.saxutils import escape

WIDTH, LEFT, LONGEST, TOP, ROW, BAR = 760, 20, 620, 64, 74, 18
THEIRS, OURS = "#8c959f", "#0969da"


def _text(x, y, words, weight="normal"):
    return f'<text x="{x:.0f}" y="{y}" font-weight="{weight}">{escape(words)}</text>'


def _bar(x, y, width, colour, label):
    shape = f'<rect x="{x}" y="{y}" width="{max(width, 1):.1f}" height="{BAR}" fill="{colour}"/>'
    return shape + _text(x + width + 6, y + 14, label)


def render(races):
    """Each race is its title, ParallelCluster's seconds and ours."""
    height = TOP + ROW * len(races)
    title = "Mean wait, boot excluded, on real Slurm and an EC2 stand-in. Each race has its own scale."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        'font-family="sans-serif" font-size="14" fill="#1f2328" role="img">',
        f"<title>{title}</title>",
        f'<rect width="{WIDTH}" height="{height}" fill="#ffffff"/>',
        _text(LEFT, 22, title),
        _bar(LEFT, 32, BAR, THEIRS, "ParallelCluster 3.16.1"),
        _bar(LEFT + 210, 32, BAR, OURS, "slurm-burst"),
    ]
    for index, (name, theirs, ours) in enumerate(races):
        y, scale = TOP + ROW * index, LONGEST / max(theirs, ours)
        parts += [
            _text(LEFT, y + 16, name, "bold"),
            _bar(LEFT, y + 23, theirs * scale, THEIRS, f"{theirs:.1f} s"),
            _bar(LEFT, y + 25 + BAR, ours * scale, OURS, f"{ours:.1f} s"),
        ]
    return "\n".join([*parts, "</svg>", ""])
