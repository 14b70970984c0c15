"""Compare predicted times with real ones: python -m tools.timing.compare FOLDER... [--gpu NAME] [--only REGEX]

A third of the families of kernels is held out: no figure is fitted to them. --held-out takes those, and not the rest.
"""

import argparse
import re
import tempfile
import time
import zlib
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import combinations
from pathlib import Path

import numpy as np

from delid import DelidError, sass
from tools.units.launcher import stored_in

PAIRS = {
    "uncoalesced-access": (
        ("copy_chunks", "copy_unrolled"),
        ("transpose_scatter", "transpose_padded"),
        ("heat_columns", "heat_rows"),
        ("sgemm_uncoalesced", "sgemm_coalesced"),
        ("particles_structures", "particles_arrays"),
    ),
    "bank-conflict": (
        ("transpose_conflicts", "transpose_padded"),
        ("smooth_conflicts", "smooth_padded"),
        ("table_conflicts", "table_shared"),
        ("hgemm_stages_conflicts", "hgemm_stages"),
    ),
    "contended-atomic": (("sum_warps", "sum_blocks"), ("histogram16_global", "histogram16_shared")),
    "divergence": (("cases_by_lane", "cases_by_warp"),),
    "few-loads-in-flight": (("copy_scalar", "copy_pairs"),),
    "last-wave": (("waves_133", "waves_132"), ("waves_265", "waves_264")),
}
"""Versions before and after the remedy for a finding."""
_NAME = re.compile(r"([a-z]+_[a-z0-9]+)_(.+)_(small|medium|large)(?:_1)?")


def is_held_out(name):
    library, family, *_ = name.split("_")
    return library != "micro" and zlib.crc32(family.encode()) % 3 == 0


def timed_in(folders, only="", held_out=False):
    found = {each.name: each for folder in folders for each in stored_in(folder) if "microseconds" in each.fields}
    return [each for name, each in found.items() if re.search(only, name) and held_out in (None, is_held_out(name))]


@cache
def _module(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        return sass.load(file.name)


def estimate(launch, model):
    gpu, fields = sass.Gpu(timeout=60), launch.fields
    buffers = {name: gpu.zeros(size, np.uint8) for name, size in launch.sizes.items()}
    for name, data in launch.contents.items():
        if data.any():
            buffers[name].numpy()[:] = np.resize(data, launch.sizes[name])
    arguments = list(launch.arguments({name: buffer.address for name, buffer in buffers.items()}))
    shape = {key: fields.get(key) for key in ("grid", "block", "shared", "cluster")}
    return gpu.estimate(_module(launch.cubin)[fields["kernel"]], args=arguments, model=model, **shape)


def _predict(model, with_advice, launch):
    start, real = time.process_time(), launch.fields["microseconds"]
    try:
        result = estimate(launch, model)
    except DelidError as error:
        print(f"{launch.name}: {error}"[:200], flush=True)
        return 0, 0, ()
    predicted, seconds, findings = (
        result.seconds * 1e6,
        time.process_time() - start,
        result.findings if with_advice else (),
    )
    advice = "".join(f"; {each.severity} {each.code} {each.gain:.0%}" for each in findings)
    print(f"{launch.name:60} {real:9.1f} µs, predicted {predicted:9.1f} in {seconds:.1f} CPU s{advice}", flush=True)
    return predicted, seconds, findings


def ordered_pairs(real, predicted):
    """For each two versions of a kernel whose times differ by a tenth: whether they come out in the right order."""
    families = defaultdict(list)
    for name in real:
        if (match := _NAME.fullmatch(name)) and not re.match("aten|inductor|micro", name):
            families[match[1], match[3]].append(name)
    pairs = (sorted(pair, key=real.get) for names in families.values() for pair in combinations(names, 2))
    return {(fast, slow): predicted[fast] < predicted[slow] for fast, slow in pairs if real[slow] >= 1.1 * real[fast]}


def print_gains(real, findings):
    for code, pairs in PAIRS.items():
        for before, after in (map("cuda_{}_large".format, pair) for pair in pairs):
            if before in findings and after in real:
                gain = max((each.gain for each in findings[before] if each.code == code), default=0)
                print(f"{code}, {before}: predicted {gain:.0%}, real {1 - real[after] / real[before]:.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--gpu", default="h100")
    parser.add_argument("--only", default="^(?!micro)")
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--all", dest="held_out", action="store_const", const=None)
    parser.add_argument("--advice", action="store_true", help="also the findings, and their gains beside real ones")
    options = parser.parse_args()
    launches = timed_in(options.folders, options.only, options.held_out)
    real = {each.name: each.fields["microseconds"] for each in launches}
    with ProcessPoolExecutor() as pool:
        results = pool.map(partial(_predict, options.gpu, options.advice), launches, chunksize=4)
        predicted, seconds, findings = (dict(zip(real, column, strict=True)) for column in zip(*results, strict=True))
    median, p90 = np.percentile([abs(predicted[name] / real[name] - 1) for name in real], [50, 90])
    print(f"{len(real)} launches: median error {median:.1%}, nine in ten within {p90:.1%}", end="; ")
    print(f"CPU seconds: median {np.median(list(seconds.values())):.1f}, most {max(seconds.values()):.1f}")
    pairs = ordered_pairs(real, predicted)
    print(*(f"{fast} is faster than {slow}" for (fast, slow), is_right in pairs.items() if not is_right), sep="\n")
    print(f"{sum(pairs.values())} of {len(pairs)} pairs are in the right order")
    if options.advice:
        print_gains(real, findings)


if __name__ == "__main__":
    main()
