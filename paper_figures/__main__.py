import argparse

from paper_figures import bounds, control_variates, synthetic, table, walkthrough

FIGURES = {
    module.__name__.rpartition(".")[2]: module.draw
    for module in (synthetic, bounds, control_variates, table, walkthrough)
}

parser = argparse.ArgumentParser(description="Draw the saved results of the named experiments.")
parser.add_argument("names", nargs="+", choices=FIGURES)
for name in parser.parse_args().names:
    FIGURES[name]()
