# Each JetPack's environments are in the file that `pins` names, beside this one.
# `l4t` gives the first L4T of each JetPack. A later patch of the same series, such as 36.4.9, takes
# the nearest one below it; a series that is not listed matches nothing.
- l4t: {"35.2.0": "5.1", "35.3.0": "5.1.1", "35.4.0": "5.1.2", "35.5.0": "5.1.3"}
  cuda: "11.4"
  nsys: "2023.2.4"
  ncu: "2022.2.1"
  pins: jetpack-5.1.yaml
- l4t: {"35.6.0": "5.1.4", "35.6.1": "5.1.5", "35.6.4": "5.1.6"}
  cuda: "11.4"
  nsys: "2024.5.4"
  ncu: "2022.2.1"
  pins: jetpack-5.1.yaml
- l4t: {"36.2.0": "6.0", "36.3.0": "6.0"}
  cuda: "12.2"
  nsys: "2024.2.2"
  ncu: "2023.2.2"
  pins: jetpack-6.0.yaml
- l4t: {"36.4.0": "6.1", "36.4.3": "6.2", "36.4.4": "6.2.1", "36.5.0": "6.2.2", "36.5.2": "6.2.3"}
  cuda: "12.6"
  nsys: "2024.5.4"
  ncu: "2024.3.1"
  pins: jetpack-6.1.yaml
- l4t: {"38.2.0": "7.0"}
  cuda: "13.0"
  nsys: "2025.5.1"
  ncu: "2025.3.0"
  pins: jetpack-7.yaml
- l4t: {"38.4.0": "7.1"}
  cuda: "13.0"
  nsys: "2025.6.1"
  ncu: "2025.3.0"
  pins: jetpack-7.yaml
- l4t: {"39.2.0": "7.2", "39.2.1": "7.2.1"}
  cuda: "13.2"
  nsys: "2026.3.1"
  ncu: "2026.1.1"
  pins: jetpack-7.yaml
