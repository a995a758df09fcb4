"""Molecular dynamics in LAMMPS with a DeePMD potential."""

from runner.workloads.lammps.workload import Lammps

__all__ = ["Lammps"]
