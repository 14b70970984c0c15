"""The atlas's glossary."""

from delid.report.document import Block, Document, Heading, Link, Paragraph

PAGE = "glossary"

_GPU = {
    "SASS": "The machine code of NVIDIA's GPUs. The compiler makes it from PTX, a portable assembly language.",
    "warp": "32 threads, called lanes, that take each instruction together.",
    "warpgroup": "Four warps that issue one `wgmma` together, on Hopper.",
    "multiprocessor": "One of a GPU's cores. It holds a few blocks of threads, and issues their warps in turn.",
    "predicate": "A register of one bit. An instruction that it guards, as in `@P0 EXIT`, acts only where it is true.",
    "shared memory": "Fast memory on the multiprocessor, which the threads of a block have in common.",
    "shuffle": "An instruction by which a lane reads a register of another lane in its warp.",
    "FMA": "A fused multiply-add: `a * b + c` with one rounding.",
    "MUFU": "The special-function unit, which approximates reciprocals, roots, exponentials and the like from tables.",
    "fast math": "The option `--use_fast_math`. It takes MUFU's results as they are, and flushes subnormals to zero.",
    "tensor core": "A unit that multiplies small matrices. A warp drives it with `mma`, and a warpgroup with `wgmma`.",
    "GEMM": "A general matrix product.",
    "register tile": "The part of a product's result that one thread sums up in its registers.",
    "cp.async": "A copy from global to shared memory that goes on while the thread does other work.",
    "TMA": "Hopper's tensor memory accelerator, which copies a whole tile for one instruction.",
    "mbarrier": "A barrier in shared memory that counts arriving threads and the bytes of copies.",
    "epilogue": "What a kernel does with its sums after the main loop, up to storing them.",
    "Online softmax": "A softmax in one pass, which rescales its sums whenever it meets a larger value.",
}
_NEURAL_ENGINE = {
    "ANE": "Apple's Neural Engine. It has no instructions: it works through a list of tasks, in fp16.",
    "task": "One step of the Neural Engine, such as a convolution with its activation. Register fields describe it.",
    "the cores": "The Neural Engine's 16 multiply-add units. In bypass mode a task multiplies by no weights there, "
    "and still applies its scale, its ReLU or its table.",
    "planar": "The planar engine, beside the cores, does elementwise work, pooling and reductions.",
    "BAR": "A base address register. Each one points to a buffer in DRAM: an input, an output or scratch.",
    "L2": "On the Neural Engine, 2 MiB on the chip in which one task can leave its result for the next. "
    "On a GPU, the cache that all multiprocessors share.",
    "KernelDMA": "The path by which weights come from DRAM.",
    "TileDMA": "The path by which activations come from DRAM, and go back.",
    "knot": "One of the points of a lookup table. The engine interpolates between them to apply a function.",
}
_BOTH = {
    "DRAM": "The main memory, off the chip.",
    "roofline": "The most operations a second that a chip can do, by the operations for each byte of DRAM traffic.",
    "ridge": "The roofline's corner. To its left memory sets the limit, and to its right arithmetic does.",
}


def glossary_page() -> Document:
    blocks: list[Block] = []
    for title, terms in ("On the GPU", _GPU), ("On the Neural Engine", _NEURAL_ENGINE), ("On both", _BOTH):
        blocks.append(Heading(title))
        blocks += (block for term, meaning in terms.items() for block in (Heading(term, 3), Paragraph(meaning)))
    return Document("Glossary", blocks)


def term_links(root: str) -> dict[str, Link]:
    """`root` leads from a page to the top of the atlas."""
    terms = _GPU | _NEURAL_ENGINE | _BOTH
    return {term: Link(meaning.replace("`", ""), root + PAGE, term) for term, meaning in terms.items()}
