"""Times large inputs beside the plain operation: `python -m benchmarks.large [PART...]`.

Each part runs at a tenth of its size first, which gives the rows for growth. Every result is checked.
"""

import argparse

from benchmarks.large import blob, crowd, output, past, projects, tree
from benchmarks.large.interfaces import cloud, local
from benchmarks.large.table import Table

PARTS = {part.__name__.rpartition(".")[2]: part for part in (tree, projects, blob, output, past, crowd)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--shrink", type=int, metavar="N", help="only once, at an Nth of the size")
    options = parser.parse_args()
    with local() as near, cloud() as far:
        for part in [PARTS[name] for name in options.parts or PARTS]:
            if options.shrink:
                part.measure([(Table(), part.SIZE // options.shrink)], near, far)
                continue
            tenth, whole = Table(is_shown=False), Table()
            part.measure([(tenth, part.SIZE // 10), (whole, part.SIZE)], near, far)
            whole.show_growth(tenth)


if __name__ == "__main__":
    main()
