import argparse

import matplotlib

from paper_figures import STYLE, bounds, control_variates, headline, synthetic, table, walkthrough

FIGURES = {
    module.__name__.rpartition(".")[2]: module.draw
    for module in (headline, synthetic, bounds, control_variates, table, walkthrough)
}

parser = argparse.ArgumentParser(description="Draw the saved results of the named experiments.")
parser.add_argument("names", nargs="+", choices=FIGURES)
matplotlib.rcParams.update(STYLE)
for name in parser.parse_args().names:
    FIGURES[name]()
