"""A LAMMPS script, cut before a `run` and made to write only in its working folder."""

import re
from collections.abc import Iterator
from pathlib import Path

from runner.errors import UsageError
from runner.workloads.deepmd import argon

MOST_BYTES = 16 << 20
MOST_NESTED_INCLUDES = 16
READ_FILES = (
    *("read_data", "read_restart", "read_dump", "molecule", "pair_style", "pair_coeff", "plugin"),
)
# Like a training's checkpoints, trajectories are left out of the timing.
LEFT_OUT = ("dump", "dump_modify", "undump", "restart", "log", "timer", "write_dump", "write_coeff")
# These may be read back, so they are kept if they write in the working folder.
WRITE_STATE = ("write_data", "write_restart")
BRANCH = re.compile("\"([^\"]*)\"|'([^']*)'")
NOTHING = "variable runner_nothing delete"
DEEPMD_MODELS = re.compile(
    r"(\sdeepmd)((?:\s+(?:\$\S+|\S+\.(?:pb|pth|pt2|pte|savedmodel|json)\b))+)"
)


def for_argon(atoms: int) -> list[str]:
    """The smallest whole crystal with that many atoms."""
    sides = " ".join(f"0 {cells}" for cells in argon.cells_for(atoms))
    return [
        "units metal",
        "lattice fcc 5.26",
        f"region box block {sides}",
        "create_box 1 box",
        "create_atoms 1 box",
        "mass 1 39.948",
        "pair_style deepmd model.pb",
        "pair_coeff * *",
        "neighbor 1.0 bin",
        "velocity all create 60 1 loop geom",
        "timestep 0.002",
        "fix dynamics all nve",
    ]


def load(path: Path, run_number: int) -> list[str]:
    """The commands before that `run`, counting from 1 and not counting `run 0`."""
    commands: list[str] = []
    runs = 0
    for command in _commands(path, path.parent, 0):
        words = command.split()
        runs += words[0] == "run" and words[1:2] != ["0"]
        if runs == run_number:
            return commands
        if words[0] == "if":
            commands.append(BRANCH.sub(_branch_without_output, command))
        elif not _is_left_out(command):
            commands.append(command)
    raise UsageError(
        f"{path} has {runs} run command(s), so there is no run {run_number} to measure.",
        "Give the script that you pass to lmp -in, and count workload.run from 1. A run inside an "
        "if does not count.",
    )


def _is_left_out(command: str) -> bool:
    name, *arguments = command.split() or [""]
    writes_elsewhere = name in WRITE_STATE and (not arguments or re.search(r"[/$]", arguments[0]))
    return name in LEFT_OUT or bool(writes_elsewhere)


def _branch_without_output(quoted: re.Match[str]) -> str:
    return f'"{NOTHING}"' if _is_left_out(quoted[0][1:-1]) else quoted[0]


def _reads(command: str) -> list[list[str]]:
    """The words of the command, or of its branches if it is an `if`, where they read a file."""
    is_if = command.split()[0] == "if"
    parts = [one[0][1:-1] for one in BRANCH.finditer(command)] if is_if else [command]
    return [words for part in parts if (words := part.split()) and words[0] in READ_FILES]


def _commands(path: Path, folder: Path, depth: int) -> Iterator[str]:
    fix = "Check the path; a relative one in the script starts at the script's folder."
    try:
        if path.stat().st_size > MOST_BYTES or depth > MOST_NESTED_INCLUDES:
            raise UsageError(f"{path} is over {MOST_BYTES >> 20} MB, or includes itself.", fix)
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Could not read {path}: {error.strerror}.", fix) from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    joined = re.sub(r"&[ \t]*\n", "", text)
    for line in re.findall(r'(?:"""[\s\S]*?"""|[^\n])+', joined):
        command = re.sub(r'("""[\s\S]*?"""|"[^"]*"|\'[^\']*\')|#.*', r"\1", line).strip()
        if command.split()[:1] == ["include"]:
            yield from _commands(
                folder / command[len("include") :].strip(" \t'\""), folder, depth + 1
            )
        elif command:
            yield command


def has_deepmd_model(commands: list[str]) -> bool:
    return any(one.startswith("pair_style") and DEEPMD_MODELS.search(one) for one in commands)


def has_physical_time(commands: list[str]) -> bool:
    """LAMMPS starts in reduced units, unless a restart file brings its own."""
    units = [one.split()[1:2] for one in commands if one.split()[0] == "units"]
    return units[-1] != ["lj"] if units else any("read_restart" in one for one in commands)


def files_read(commands: list[str], folder: Path) -> list[Path]:
    """Those named outright, not through a variable."""
    reading = [words for one in commands for words in _reads(one)]
    words = [word.strip("'\"") for command in reading for word in command[1:]]
    return [folder / word for word in words if len(word) < 250 and (folder / word).is_file()]


def text(commands: list[str], folder: Path, work: Path, model: Path | None) -> str:
    """LAMMPS enters the script's folder only for the commands that read a file."""
    lines, written = [], set()
    for command in commands:
        if command.startswith("pair_style") and (models := DEEPMD_MODELS.search(command)):
            rest = re.sub(r"\s+out_file\s+\S+", "", command[models.end() :])
            files = f" {_quoted(model)}" if model else models[2]
            out_file = _quoted(work / "model_devi.out")
            command = f"{command[: models.end(1)]}{files} out_file {out_file}{rest}"
        if command.split()[0] in WRITE_STATE:
            written.add(command.split()[1])
        if any(written.isdisjoint(words) for words in _reads(command)):
            lines += [f"shell cd {_quoted(folder)}", command, f"shell cd {_quoted(work)}"]
        else:
            lines.append(command)
    return "\n".join(lines) + "\n"


def _quoted(path: Path) -> str:
    """Inside quotes, LAMMPS gives $ and # no meaning."""
    return f'"""{path}"""'
