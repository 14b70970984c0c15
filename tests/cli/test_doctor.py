import json

from delid.sass.toolchain import locate


def test_a_whole_installation_is_reported_sound(cli):
    done = cli("doctor", "--json")
    parts = {part["name"]: part for part in json.loads(done.stdout)["parts"]}
    assert done.returncode == 0
    assert parts["JIT"]["works"]
    assert "triton extra" in parts


def test_a_missing_tool_comes_with_its_install_command(cli, monkeypatch):
    def absent(name):
        raise locate.missing(name)

    monkeypatch.setattr(locate, "program", absent)
    done = cli("doctor")
    assert done.returncode == 1
    assert "pip install nvidia-cuda-nvdisasm" in done.stdout
