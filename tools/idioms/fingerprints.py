"""Write the table of what compilers make of division and roots: python -m tools.idioms.fingerprints PTXAS...

Entries are only ever added. Each release of ptxas is in the wheels nvidia-cuda-nvcc and nvidia-cuda-nvcc-cu12.
"""

import re
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from delid.sass import idioms
from delid.sass.binary.cubin import Cubin
from delid.sass.cfg.flow import control_flow
from delid.sass.idioms import references
from delid.sass.idioms.routines import Routines, results_in
from delid.sass.idioms.wide_division import readings
from delid.sass.ir.primitives import Op
from delid.sass.loading.cubins import CubinUnit
from delid.sass.ssa.analysis import analyse
from delid.sass.ssa.linear import linear_form
from delid.sass.ssa.rules import EXACT

TABLE = Path(idioms.__file__).with_name("fingerprints.txt")
ARCHITECTURES = ("sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120")


def rounded_kernels():
    for function, ptx in references.PTX.items():
        variables = (None,) * (2 if ptx.startswith("div") else 1)
        for count in (1, 3):
            yield references.kernel(f"{function}_{count}", function, [variables] * count)


def integer_kernels():
    """An operand may be a widened word, whose upper half the compiler then folds into the routine."""
    for operation, type, widths in product(("div", "rem"), ("s64", "u64"), ((64, 64), (32, 64), (64, 32))):
        for count in (1, 2):
            loads = " ".join(f"ld.global.u{width} x{at}, [p + {8 * at}];" for at, width in enumerate(widths))
            use = f"{loads} {operation}.{type} x0, x0, x1; st.global.u64 [p + 16], x0; add.u64 p, p, 32;\n"
            body = f".reg .u64 p, x<2>; ld.param.u64 p, [data];\n{use * count}ret;"
            yield f".entry {operation}_{type}_{widths[0]}_{widths[1]}_{count}(.param .u64 data) {{\n{body}\n}}\n"


def integer_fingerprints(cubin):
    unit = CubinUnit(Cubin(cubin), {})
    unit.prepare(unit.symbols)
    for symbol in unit.symbols:
        analysis = analyse(control_flow(unit.load(symbol)), EXACT)
        g, routines = analysis.graph, Routines(analysis.graph, analysis.liveness)
        accesses = (each for each in analysis.effects() if each.op in (Op.LOAD, Op.STORE))
        at_offset = {linear_form(g, each.args[0]).constant: each for each in accesses}
        *loads, store = (at_offset[offset] for offset in (0, 8, 16))
        roles = {}
        for name, load in zip("ab", loads, strict=True):
            halves = [g.low(load), g.high(load)] if load.type.bits == 64 else [load]
            roles |= {f"{name}{at}": half for at, half in enumerate(halves)}
        for half, stored in (("low", g.low(store.args[1])), ("high", g.high(store.args[1]))):
            phi = stored.args[0] if stored.op in (Op.TRUNC, Op.HIGH) else stored
            paths = analysis.phi_of[phi].incoming.values() if phi in analysis.phi_of else [phi]
            slow = next(each for each in paths if results_in(each))
            result = slow.args[half == "high"] if slow.op is Op.PACK else slow
            summary = routines.returned(result)
            for fingerprint, words in readings(routines.graph, summary):
                given = {role: routines.given(result.args[0], word) for role, word in words.items()}
                if all(value is roles.get(role, g.const(value.type, 0)) for role, value in given.items()):
                    yield fingerprint, f"{symbol[:3]}.{symbol[4:7]} {half}"


def assembled(ptxas, arch, kernels, *options):
    """None if this release does not know the architecture."""
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "in.ptx"), Path(folder, "out.cubin")
        source.write_text(references.HEAD + "".join(kernels))
        done = subprocess.run([ptxas, f"-arch={arch}", *options, source, "-o", cubin], capture_output=True, check=False)
        return None if done.returncode else cubin.read_bytes()


def add_to_table(found, origin):
    lines = set(TABLE.read_text().splitlines())
    print(f"{origin}: {len(found)} forms, {len(found - lines)} new", flush=True)
    TABLE.write_text("".join(f"{line}\n" for line in sorted(lines | found, key=lambda line: line.split()[::-1])))


def main():
    for ptxas, arch in product(sys.argv[1:], ARCHITECTURES):
        if (cubin := assembled(ptxas, arch, rounded_kernels())) is None:
            continue
        version = re.search(r"release (\d+\.\d+)", subprocess.check_output([ptxas, "--version"], text=True))[1]
        debug = assembled(ptxas, arch, rounded_kernels(), "-g")
        rounded = (each for build in (cubin, debug) for each in references.fingerprints_in(build))
        found = {f"{fingerprint} {function}" for function, _, fingerprint in rounded}
        found |= set(map(" ".join, integer_fingerprints(assembled(ptxas, arch, integer_kernels()))))
        add_to_table(found, f"ptxas {version}, {arch}")


if __name__ == "__main__":
    main()
