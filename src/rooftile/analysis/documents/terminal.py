"""Plain tables. No cell is wrapped, cut or read as markup, so they survive a pipe or a CI log."""

from collections.abc import Iterable, Mapping, Sequence


def is_numeric(cells: Iterable[str]) -> bool:
    """Whether a column is set to the right. A dash stands for a missing number."""
    return all(cell.lstrip("+-")[:1].isdigit() or len(cell) < 2 for cell in cells)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from tabulate import tabulate

    cells = [list(row) for row in rows]
    columns = zip(*cells, strict=True)
    sides = ["right" if is_numeric(column) else "left" for column in columns]
    print(tabulate(cells, header, "plain", disable_numparse=True, colalign=sides))


def print_failure(row: Mapping[str, str]) -> None:
    where = f" at {row['case']}" if "case" in row else ""
    print(f"\n{row['kernel']} is {row['status']}{where}: {row['reason']}")
    if row.get("error_map"):
        size, *lines = row["error_map"].split("/")
        print(f"Where, in blocks of {size} cells ('#' all wrong, '+' some, '.' none):")
        print("\n".join(f"  {line}" for line in lines))
