import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import closed_port, corpus, files_holding, only_run, run_runner

from runner.analysis.context import RunContext
from runner.analysis.ncu import analyze_file
from runner.analysis.ncu.container import survey
from runner.profilers.nsys_masking import UnknownLayout, write_masked
from runner.secrets import Secrets


def export(nsys, report, target):
    command = [nsys, "export", "--quiet=true", "--type=sqlite", f"--output={target}", report]
    subprocess.run(command, check=True)
    return target


@pytest.mark.parametrize("version", ["2026.1", "2024.3"])
def test_secrets_reach_the_workload_and_no_file(tmp_path, nsys, version):
    env = {"HF_TOKEN": "planted-t0ken", "INNOCENT": "planted-plain", "SHOWN_KEY": "planted-sh0wn"}
    uri = f"http://me:planted-passw0rd@127.0.0.1:{closed_port()}"
    script = 'echo "$HF_TOKEN $INNOCENT" > seen; echo "$SHOWN_KEY"; sleep 0.2'
    program = ["sh", "-c", script, "--api-key", "planted-fl4g"]
    arguments = [f"profiler.version={version}", "repeats=1", f"tracking.uri={uri}", "--", *program]
    done = run_runner(*arguments, cwd=tmp_path, env=env)
    assert done.returncode == 3
    assert (tmp_path / "seen").read_text() == "planted-t0ken planted-plain\n"
    folder = only_run(tmp_path)
    (report,) = folder.read_result().reports
    exported = export(nsys, folder.path / report.path, folder.path / "export.sqlite")
    assert files_holding("HF_TOKEN=*****", folder.path).count(exported) == 1
    assert files_holding("planted", tmp_path / "outputs") == []
    assert "planted" not in done.stdout + done.stderr


def test_a_sweep_saves_no_secret(tmp_path):
    arguments = ["-m", "+n=1,2", "profiler=none", "repeats=1", "+db_password=planted-one"]
    launcher = ["hydra/launcher=submitit_local"]
    done = run_runner(*arguments, *launcher, "--", "touch", "--", "planted-one", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "planted-one").exists()
    assert files_holding("planted", tmp_path / "outputs") == []


@pytest.mark.parametrize("name", ["orin_trt_llm_graphs.nsys-rep", "titan_4gpu_mpi.qdrep"])
def test_masking_changes_nothing_but_environments(tmp_path, nsys, name):
    original = corpus("nsys") / name
    write_masked(original, tmp_path / name, lambda data: data)
    before = sqlite3.connect(export(nsys, original, tmp_path / "before.sqlite"))
    after = sqlite3.connect(export(nsys, tmp_path / name, tmp_path / "after.sqlite"))
    for table in ("CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME"):
        query = f"SELECT * FROM {table}"
        assert before.execute(query).fetchall() == after.execute(query).fetchall()
    strings = "SELECT id, value FROM StringIds"
    changed = set(before.execute(strings)) - set(after.execute(strings))
    assert changed
    assert all("\0" in value and "=" in value for _, value in changed)


@pytest.mark.parametrize("keep", [0, 100, 200_000])
def test_a_file_of_unknown_layout_is_not_passed_off_as_masked(tmp_path, keep):
    whole = corpus("nsys/orin_trt_llm_graphs.nsys-rep").read_bytes()
    (tmp_path / "cut").write_bytes(whole[:keep] + whole[-300:])
    with pytest.raises(UnknownLayout):
        write_masked(tmp_path / "cut", tmp_path / "masked", lambda data: data)
    assert not (tmp_path / "masked").exists()


@pytest.mark.parametrize(
    ("word", "masked"),
    [
        ("tracking.uri=https://me:p@ss@host/x", "tracking.uri=https://me:***@host/x"),
        ("https://abcdefgh@host", "https://***@host"),
        ("http://host/?token=abcdefgh&n=1", "http://host/?token=***&n=1"),
        ("--password=abc", "--password=***"),
        ("serve --api-key abcdefgh --port 80", "serve --api-key *** --port 80"),
        ("Authorization: Bearer abcdefgh", "Authorization: Bearer ***"),
        ("Authorization: Token abcdefgh", "Authorization: Token ***"),
        ("--password=abc,defghi", "--password=***"),
        ("Name=me;AccountKey=abcdefgh;x=1", "Name=me;AccountKey=***;x=1"),
        ("GH_TOKENS=abcdefgh", "GH_TOKENS=***"),
        ("OPENAI_KEY_2=abcdefgh", "OPENAI_KEY_2=***"),
        ("MAX_NEW_TOKENS=100000", "MAX_NEW_TOKENS=100000"),
        ("x=hf_abcdefghijklmnopqrst", "x=***"),
        ("workload.prompt_tokens=100000", "workload.prompt_tokens=100000"),
        ("--eos-token=endoftext", "--eos-token=endoftext"),
        ("--key-file=/etc/passwd", "--key-file=/etc/passwd"),
    ],
)
def test_what_counts_as_a_secret(word, masked):
    assert Secrets({}, [word], {}).hide(word) == masked


def test_settings_named_like_secrets_do_not_garble_text():
    env = {"TOKENIZERS_PARALLELISM": "false", "PWD": "/nowhere", "USE_AUTH": "1", "A_TOKEN": ""}
    text = "false in /nowhere, 1 of 12"
    assert Secrets(env, [], {}).hide(text) == text


@given(st.text("abcXYZ019-_+/.$", min_size=6).map("q{}".format), st.text(), st.text())
def test_a_secret_is_masked_wherever_it_stands(secret, before, after):
    secrets = Secrets({"MY_SECRET": secret}, [], {})
    assert secret not in secrets.hide({"key": [before + secret + after]})["key"][0]
    data = (before + secret + after).encode()
    assert secret.encode() not in secrets.hide_in_place(data)
    assert len(secrets.hide_in_place(data)) == len(data)


def test_an_ncu_report_still_reads_once_its_command_line_is_masked(tmp_path):
    report = Path(shutil.copyfile(corpus("ncu/t4_wmma_4096_full.ncu-rep"), tmp_path / "a.ncu-rep"))
    before = analyze_file(report, RunContext())
    word = max(survey(report).command_line.split(), key=len)
    Secrets({"A_TOKEN": word}, [], {}).hide_in_file(report)
    assert word.encode() not in report.read_bytes()
    assert analyze_file(report, RunContext()).metrics == before.metrics
