"""Run every form of the arithmetic opcodes on this machine's GPU: python -m tools.isa.measure [--rows N] [FOLDER]

Needs nvcc, nvdisasm and CuPy. The tests replay each suite file that they find in their data folder.
"""

import argparse
import multiprocessing
from pathlib import Path

import numpy as np

from tools.isa import suite
from tools.isa.forms import forms_of
from tools.isa.harness import Harness
from tools.isa.operands import operand_type, rows_of
from tools.units import device


def _answer(harness, forms, pipe):
    for word, text in forms:
        rows = rows_of(operand_type(text))
        try:
            pipe.send(harness.run(word, rows))
        except RuntimeError as fault:
            print(f"{text}: {fault}")
            return


def _until_fault(harness, forms):
    """An instruction that the chip refuses spoils the CUDA context, so a child process runs them."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_answer, args=(harness, forms, sender))
    child.start()
    sender.close()
    try:
        while True:
            yield receiver.recv()
    except EOFError:
        child.join()


def measure(sm, forms, kept_rows):
    harness, waiting = Harness(sm), list(forms.items())
    while waiting:
        for after in _until_fault(harness, waiting):
            word, text = waiting.pop(0)
            answers, untouched = after[:, suite.RESULT_WORDS], rows_of(operand_type(text)).copy()
            untouched[:, suite.RESULT_WORDS] = answers
            if np.array_equal(after, untouched):
                yield suite.Form(text, word, suite.checksum(answers), answers[:kept_rows])
            else:
                print(f"{text}: wrote outside its destinations")
        waiting = waiting[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=suite.FOLDER)
    parser.add_argument("--rows", type=int, default=24, help="rows to store in full, beside the checksum of all")
    options = parser.parse_args()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        name, sm = pool.apply(device.device_name), pool.apply(architecture)
    forms = list(measure(sm, forms_of(sm), options.rows))
    options.folder.mkdir(parents=True, exist_ok=True)
    suite.save(options.folder / f"suite_sm{sm}.xz", name, sm, forms)
    print(f"{len(forms)} forms measured on {name}")


def architecture():
    import cupy

    return int(cupy.cuda.Device().compute_capability)


if __name__ == "__main__":
    main()
