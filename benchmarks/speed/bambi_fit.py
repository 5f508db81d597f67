"""One Bambi fit with nutpie: ``python bambi_fit.py CSV FORMULA FAMILY SEED``. It prints one line of JSON."""

import json
import sys
from time import perf_counter

import arviz
import bambi
import pandas

if __name__ == "__main__":
    path, formula, family, seed = sys.argv[1:]
    table, began = pandas.read_csv(path), perf_counter()
    settings = {"chains": 4, "cores": 2, "random_seed": int(seed), "progressbar": False}
    tree = bambi.Model(formula, table, family=family).fit(inference_method="nutpie", **settings)
    seconds = perf_counter() - began
    ess = arviz.ess(tree, var_names=[name for name in tree["posterior"].data_vars if not name.endswith("|id")])
    print(json.dumps({"seconds": seconds, "ess": min(float(each.min()) for each in ess.data_vars.values())}))
