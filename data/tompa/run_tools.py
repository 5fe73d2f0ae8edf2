"""Score GLAM2 and ELPH on the generic and Markov sets of Tompa et al. (2005), into scores.tsv beside this file.

    apt-get install glam2 elph
    HYBNB_DATA=FOLDER python data/tompa/run_tools.py

The settings were fixed before any score was seen. Each tool reports one motif, with at most one site in a sequence.
"""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import hybnb

COMMANDS = {
    "glam2": "glam2 -2 -a 6 -b 25 -w 12 -r 3 -n 2000 -s 1 n set.fa",
    "elph": "elph set.fa LEN=12 ITERNO=5 -s 1",
}


def found_by(tool: str, printed: str) -> list[tuple[str, int, int]]:
    """The sites of a tool's best motif. Both count from 1."""
    if tool == "glam2":
        best = [*printed.split("\nScore:"), ""][1]
        rows = re.findall(r"^(\S+\|\S+) +(\d+) \S+ +(\d+) [+-]", best, re.MULTILINE)
        return [(name, min(int(a), int(b)) - 1, max(int(a), int(b))) for name, a, b in rows]
    rows = re.findall(r"^ *\d+ +(\d+) .* (\S+\|\S+)$", printed, re.MULTILINE)
    return [(name, int(at) - 1, int(at) + 11) for at, name in rows]


def predictions(dataset: str, sequences: pd.Series) -> list[tuple]:
    rows = []
    with TemporaryDirectory() as folder:
        Path(folder, "set.fa").write_text("".join(f">{name}\n{text}\n" for name, text in sequences.items()))
        for tool, command in COMMANDS.items():
            run = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True, check=False)
            if run.returncode:
                print(f"{tool} gave up on {dataset}, which has {len(sequences)} sequences")
            rows += [(tool, dataset, *site) for site in found_by(tool, run.stdout) or [("", None, None)]]
    return rows


if __name__ == "__main__":
    data = Path(os.environ["HYBNB_DATA"], "motifs")
    every = hybnb.read_sequences(data / "tompa_sequences.fa.gz")
    sets = [item for item in every.groupby(lambda name: name.partition("|")[0]) if item[0][-1] in "gm"]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = [row for rows in pool.map(lambda item: predictions(*item), sets) for row in rows]
    table = pd.DataFrame(found, columns=["tool", "dataset", "sequence_id", "start", "end"])
    scores = hybnb.site_statistics(every, data / "tompa_sites.tsv.gz", table)
    ratios = scores[["dataset", "tool", "nSn", "nPPV", "nPC", "nCC", "sSn", "sPPV", "sASP"]]
    hybnb.write_table(ratios.round(4), Path(__file__).with_name("scores.tsv"))
