from pathlib import Path

from delid.sass.perf.gpus import model_named


def test_a_gpu_file_keeps_its_own_figures_and_takes_the_rest_from_its_base():
    model, base = model_named(Path(__file__).parent / "0.2/gpu.toml"), model_named("h100")
    assert (model.name, model.multiprocessors, model["dram_peak"]) == ("H100 PCIe", 114, 2.039e12)
    assert model["l2_latency"] == base["l2_latency"] and not model.checked
