import json
import runpy
import statistics
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from task_bench import FIRST, OUT, copy_image, dense

from delid.ane.check import check_model
from delid.ane.chips import load_chip
from delid.ane.descriptor import Convolution, Image, Shape, encode, strided_kernel, write_hwx
from delid.ane.frontends import load_model
from delid.ane.pipeline import load_graph
from delid.ane.timing import Resource, estimate
from delid.ane.timing.decoders import Attention, read_config
from delid.ane.timing.graph_decoders import decoder_in
from delid.ane.timing.language import PUBLISHED_PORT, token_rate
from delid.ane.timing.tasks import time_tasks
from delid.ane.timing.what_if import altered, bandwidth_factor
from delid.core.errors import DelidError, InputError
from delid.report.ane import perf as ane_perf
from delid.report.plots import Point, Roof, Span, roofline, timeline

M1 = load_chip("m1")
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 12, "n_positions": 1024, "vocab_size": 50257}
MIXTRAL = {"model_type": "mixtral", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
MIXTRAL |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 32000}
MIXTRAL |= {"num_local_experts": 8, "num_experts_per_tok": 2}


def product(k, n, positions, chip=M1):
    shape, out = Shape(channels=k, width=positions), Shape(channels=n, width=positions)
    kernel = strided_kernel(dense(3, Shape(channels=n, width=k)), n, k)
    task = encode(Convolution(dense(FIRST, shape), dense(OUT, out), shape, out, kernel=kernel))
    return estimate(Image.build([task], b"", []), chip)


def decoder_of(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    return read_config(tmp_path)


def small_decoder(vocabulary=1000):
    """One layer in which four heads share two of keys and values."""
    constants = {"q": (32, 32), "v": (32, 16), "o": (32, 32), "head": (32, vocabulary)}
    constants = {name: np.full(shape, 0.01, np.float32) for name, shape in constants.items()}
    shapes = {"four": (1, 6, 4, 8), "two": (1, 6, 2, 1, 8), "wide": (1, 6, 2, 2, 8), "flat": (1, 6, 32)}
    constants |= {name: np.array(shape) for name, shape in shapes.items()}
    steps = [
        ("MatMul", "x q", "q1"), ("Reshape", "q1 four", "q2"), ("Transpose", "q2", "query", (0, 2, 1, 3)),
        ("MatMul", "x v", "v1"), ("Reshape", "v1 two", "v2"), ("Expand", "v2 wide", "v3"), ("Reshape", "v3 four", "v4"),
        ("Transpose", "v4", "key", (0, 2, 3, 1)), ("Transpose", "v4", "value", (0, 2, 1, 3)),
        ("MatMul", "query key", "scores"), ("Softmax", "scores", "weights"), ("MatMul", "weights value", "mixed"),
        ("Transpose", "mixed", "m1", (0, 2, 1, 3)), ("Reshape", "m1 flat", "m2"),
        ("MatMul", "m2 o", "hidden"), ("MatMul", "hidden head", "y"),
    ]  # fmt: skip
    nodes = [
        helper.make_node(kind, inputs.split(), [output], f"<script>{output}", **({"perm": perm[0]} if perm else {}))
        for kind, inputs, output, *perm in steps
    ]
    x, y = helper.make_tensor_value_info("x", 1, (1, 6, 32)), helper.make_tensor_value_info("y", 1, (1, 6, vocabulary))
    graph = helper.make_graph(nodes, "decoder", [x], [y], [numpy_helper.from_array(a, n) for n, a in constants.items()])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def test_the_times_of_the_two_dmas_add_unless_they_overlap():
    call = product(1024, 256, 32)
    kernel, tile = 1024 * 256 * 2 / 37.99e9, (1024 + 256) * 64 / 59.08e9
    assert call.device_seconds == pytest.approx(kernel + tile + M1.task_overhead.value)
    assert call.on(altered(M1, overlap_dmas=True)).device_seconds == pytest.approx(kernel + M1.task_overhead.value)
    for absurd in (0, 1e-300, 1e300, float("nan")):
        with pytest.raises(InputError, match="bandwidth"):
            altered(M1, kernel_dma=absurd)
    through_l2 = call.on(altered(M1, weights_through_l2=True))
    assert through_l2.device_seconds == pytest.approx(kernel * 37.99 / 59.08 + tile + M1.task_overhead.value)


def test_each_resource_binds_somewhere():
    calls = product(4096, 4096, 1), product(512, 1024, 4096), product(16, 16, 16384), product(4, 4, 4)
    assert [call.total.bound for call in calls] == [
        Resource.KERNEL_DMA,
        Resource.CORES,
        Resource.TILE_DMA,
        Resource.OVERHEAD,
    ]


def test_a_call_is_the_device_the_driver_and_the_hosts_copies():
    call = estimate(copy_image(width=16384), M1)
    assert call.host_seconds == pytest.approx(32768 / M1.host_in.value + 32768 / M1.host_out.value)
    assert call.seconds == call.device_seconds + M1.dispatch.value + call.host_seconds


@pytest.mark.parametrize(
    ("chip", "k", "rate"), [("m3", 2048, 18e9), ("m3", 2016, 50e9), ("m3", 4096, 18e9), ("m1", 2048, 37.99e9)]
)
def test_a_mebibyte_for_each_core_streams_slowly_on_the_m3(chip, k, rate):
    (task,) = product(k, 4096, 1, load_chip(chip)).tasks
    assert task.work.traffic.kernel / task.kernel_seconds == pytest.approx(rate)
    assert task.slow_transfer == (rate == 18e9)


def test_predictions_agree_with_the_measurements(examples):
    tool = runpy.run_path(str(examples.parent / "tools/ane/fit_latency.py"))
    rows = [row for row in tool["measurements"]() if row.operator == "conv" or "M=2048" in row.sizes]
    assert len(rows) > 30
    assert statistics.median(abs(row.miss(load_chip(row.chip)) - 1) for row in rows) < 0.06


@pytest.mark.parametrize(("network", "chips"), [("mobilenet_v2", 3), ("conv_stack", 3)])
def test_whole_networks_agree_with_their_published_times(examples, network, chips):
    tool = runpy.run_path(str(examples.parent / "tools/ane/fit_latency.py"))
    rows = [row for row in tool["measurements"]() if row.operator == network and row.sizes in ("fp16", "w8a8")]
    assert len({row.chip for row in rows}) == chips
    assert statistics.median(abs(row.miss(load_chip(row.chip)) - 1) for row in rows) < 0.2


def test_weights_are_fetched_ahead_while_the_cores_are_busy():
    busy, starved = (
        replace(product(*sizes).tasks[0].work, has_constant_kernel=True)
        for sizes in ((512, 1024, 4096), (2048, 2048, 1))
    )
    (alone,), (_, after) = (
        list(time_tasks((("", work) for work in works), M1)) for works in ([starved], [busy, starved])
    )
    assert 0 < after.prefetched_seconds <= M1.weight_prefetch.value / M1.kernel_dma.value
    assert after.seconds == pytest.approx(alone.seconds - after.prefetched_seconds)


def test_decoding_rates_agree_with_published_ones(examples):
    tool = runpy.run_path(str(examples.parent / "tools/ane/fit_tokens.py"))
    misses = [abs(tool["predicted"](row, PUBLISHED_PORT) / row.tokens_per_second - 1) for row in tool["PUBLISHED"]]
    assert statistics.median(misses) < 0.15 and max(misses) < 0.35


def test_prefill_slows_as_the_context_grows(examples):
    decoder = read_config(examples / "llama-1b")
    rates = [token_rate(decoder, M1, context).prefill_tokens_per_second for context in (128, 256, 1024, 4096)]
    assert rates == sorted(rates, reverse=True)


def test_the_token_table_shows_the_fault_avoided_and_warns_of_several_programs(cli, examples):
    text = " ".join(cli("perf", examples / "llama-1b", "--chip", "m3").stdout.split())
    assert "at least 2 at 16 bits" in text
    rate = token_rate(read_config(examples / "llama-1b"), load_chip("m3"), 128)
    assert rate.decode_tokens_per_second_without_fault > 2 * rate.decode_tokens_per_second
    assert f"{rate.decode_tokens_per_second_without_fault:.3g}" in text


def model_of(text, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> case {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.ones(s, "f4"), name) for name, s in constants.items())
    return model


def test_with_work_on_the_cpu_the_time_is_a_lower_bound(cli, tmp_path):
    text = "(float[9, 1, 32] x) => (float[9, 1, 1, 2] y) { h = LSTM<hidden_size = 32>(x, w, r)  y = MatMul(h, o) }"
    onnx.save(model_of(text, w=(1, 128, 32), r=(1, 128, 32), o=(32, 2)), tmp_path / "lstm.onnx")
    text = " ".join(cli("perf", tmp_path / "lstm.onnx").stdout.split())
    assert "One call At least" in text and "with 99.2% of the multiply-adds: h" in text and "at most" in text


@pytest.mark.parametrize(
    ("shape", "order", "costly"), [("300, 400, 4", "3, 1, 2", ["t"]), ("4, 400, 300", "1, 2, 3", [])]
)
def test_channels_last_on_a_large_image_is_a_finding(shape, order, costly):
    nodes = f"t = Transpose<perm = [0, {order}]>(x)  y = Conv(t, w)"
    findings = check_model(
        model_of(f"(float[1, {shape}] x) => (float[1, 4, H, W] y) {{ {nodes} }}", w=(4, 4, 1, 1))
    ).findings
    assert [each.subject for each in findings if each.code == "costly-layout"] == costly


def test_a_configuration_gives_the_published_numbers_of_weights(tmp_path, examples):
    assert round(decoder_of(tmp_path, GPT2).weights / 1e6) == 124
    assert round(read_config(examples / "llama-1b").weights / 1e7) == 124
    assert round(decoder_of(tmp_path, {"text_config": MIXTRAL}).weights / 1e9) == 47


def test_a_token_reads_every_weight_and_the_whole_cache(examples):
    decoder = read_config(examples / "llama-1b")
    half, quarter = (token_rate(decoder, M1, 1024, bits) for bits in (16, 4))
    assert half.weight_bytes == 2 * decoder.weights
    assert quarter.weight_bytes == pytest.approx(decoder.weights / 2, rel=1e-3)
    assert half.cache_bytes == quarter.cache_bytes == 16 * 2 * 8 * 64 * 1024 * 2
    assert half.ideal_decode_tokens_per_second == pytest.approx(
        37.99e9 / (half.weight_bytes + half.cache_bytes), rel=0.03
    )
    assert half.prefill_tokens_per_second > 50 * half.decode_tokens_per_second


def test_shared_experts_and_leading_dense_layers_are_read_by_every_token(tmp_path):
    """GLM-4.5-Air, published as 106 G weights of which 12 G are active."""
    sizes = {"hidden_size": 4096, "num_hidden_layers": 46, "num_attention_heads": 96, "num_key_value_heads": 8}
    sizes |= {"head_dim": 128, "intermediate_size": 10944, "vocab_size": 151552, "first_k_dense_replace": 1}
    experts = {"n_routed_experts": 128, "n_shared_experts": 1, "num_experts_per_tok": 8, "moe_intermediate_size": 1408}
    decoder = decoder_of(tmp_path, {"model_type": "glm4_moe", **sizes, **experts})
    assert round(decoder.weights / 1e9) == 106
    assert 12e9 < token_rate(decoder, M1, 128).weight_bytes / 2 < 13e9


def test_an_unknown_model_type_is_marked_as_assumed(cli, tmp_path):
    assert not decoder_of(tmp_path, GPT2).is_assumed
    assert decoder_of(tmp_path, GPT2 | {"model_type": "newcomer"}).is_assumed
    assert "built like Llama" in " ".join(cli("perf", tmp_path).stdout.split())


def test_a_token_reads_only_its_experts_and_its_window(tmp_path):
    rate = token_rate(decoder_of(tmp_path, MIXTRAL | {"sliding_window": 512}), M1, 4096)
    assert round(rate.weight_bytes / 2e9) == 13
    assert rate.cache_bytes == 32 * 2 * 8 * 128 * 512 * 2


def test_from_10_to_25_tokens_takes_two_and_a_half_times_the_bandwidth(examples):
    decoder = read_config(examples / "llama-1b")
    larger = replace(decoder, matrices=tuple(replace(m, count=m.count * 13 // 8) for m in decoder.matrices))
    rate = token_rate(larger, M1, 1024)
    assert rate.ideal_decode_tokens_per_second == pytest.approx(10, rel=0.02)
    assert bandwidth_factor(rate.ideal_decode, 25) == pytest.approx(2.5, rel=0.04)
    assert bandwidth_factor(rate.decode, 5000) is None


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"model_type": "bert"}, "is an encoder"),
        (GPT2 | {"kv_lora_rank": 512}, "latent attention"),
        (GPT2 | {"layer_types": ["full_attention", "linear_attention"]}, "linear_attention layers"),
        (GPT2 | {"n_embd": "big"}, "n_embd must be a whole number"),
        ({"model_type": "resnet"}, "it has no hidden_size"),
        ([1], "not a model's configuration"),
    ],
)
def test_another_kind_of_configuration_is_refused(tmp_path, config, problem):
    with pytest.raises(DelidError, match=problem):
        decoder_of(tmp_path, config)


def test_a_decoder_is_found_in_its_graph_and_an_encoder_is_not():
    decoder = decoder_in(load_graph(load_model(small_decoder())), "small")
    assert (decoder.attention, decoder.weights) == ((Attention(4, 2, 8, 1),), 32 * (32 + 16 + 32 + 1000))
    assert decoder_in(load_graph(load_model(small_decoder(vocabulary=32))), "small") is None


def test_perf_on_a_model_times_every_task_and_keeps_names_as_text(cli, tmp_path):
    onnx.save(small_decoder(), tmp_path / "small.onnx")
    done = cli("perf", tmp_path / "small.onnx", "--chip", "m4", "--context", 64, "--json", "-o", tmp_path / "perf.html")
    report, page = json.loads(done.stdout), (tmp_path / "perf.html").read_text()
    assert sum(task["seconds"] for task in report["tasks"]) == pytest.approx(report["device_seconds"])
    assert {"name": "<script>y", "operations": 2 * 6 * 32 * 1000}.items() <= report["operators"][-1].items()
    assert [rate["bits"] for rate in report["language_model"]["rates"]] == [16, 8, 4]
    assert page.count("<svg") >= 3 and "<script>y" not in page and "stand in for those of the M4" in page


def test_perf_on_a_configuration_answers_a_target(cli, examples):
    done = cli("perf", examples / "llama-1b", "--kernel-bandwidth", 25, "--target", 25)
    assert done.returncode == 0
    assert "25 tokens/s takes 2.6" in done.stdout
    assert "ridge is 162" in done.stdout and "22 TB/s" in done.stdout


def test_language_options_are_refused_for_other_programs(cli, tmp_path):
    (tmp_path / "copy.hwx").write_bytes(write_hwx(copy_image()))
    assert "0: pass through the cores" in cli("perf", tmp_path / "copy.hwx").stdout
    done = cli("perf", tmp_path / "copy.hwx", "--context", 8)
    assert done.returncode == 2 and "no decoder was found" in done.stderr


def test_pictures_are_well_formed():
    for figure in ane_perf.figures(product(64, 64, 64)):
        assert ElementTree.fromstring(figure.svg).tag.endswith("svg")


def test_a_point_on_the_roof_is_drawn_on_its_line():
    picture = ElementTree.fromstring(
        roofline([Roof("<a>", 1e12, 1e10)], [Point("<b>", 100, 1e12), Point("idle", 0, 0)])
    )
    (circle,), ridge = picture.findall("{*}circle"), picture.find("{*}polyline").get("points").split()[1]
    assert [float(circle.get(axis)) for axis in ("cx", "cy")] == pytest.approx(
        list(map(float, ridge.split(","))), abs=0.1
    )


def test_a_long_timeline_stays_small():
    assert timeline(["lane"], [Span("lane", start, 0.5, "task") for start in range(20000)]).count("<rect") < 700


def test_the_example_shows_a_busy_cnn_and_a_starved_decoder(examples):
    output = subprocess.run(
        [sys.executable, examples / "cnn_and_decoder.py"], capture_output=True, text=True, check=True
    )
    cnn, _, token = output.stdout.splitlines()[1:4]
    assert cnn.endswith("cores") and token.endswith("KernelDMA")
