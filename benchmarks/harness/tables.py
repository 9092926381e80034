"""Markdown tables whose columns also line up in a terminal."""


def markdown(lines: list[dict[str, str]]) -> str:
    """Columns that are empty in every line are left out."""
    names = dict.fromkeys(name for line in sorted(lines, key=len, reverse=True) for name in line)
    columns = [
        [name, "---", *(line.get(name, "") for line in lines)]
        for name in names
        if any(line.get(name) for line in lines)
    ]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in zip(*padded, strict=True))


def verdict(target: str, met: bool) -> str:
    return f"{target} {'met' if met else 'MISSED'}"
