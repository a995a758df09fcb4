# The releases of conda-forge's nsight-compute that Runner installs, newest first.
# Each holds both ncu and nsys, and came with the CUDA version given, as did the Nsight Systems named.
- {version: 2026.1.0, cuda: "13.2", nsys: "2025.6", megabytes: 420}
- {version: 2025.4.1, cuda: "13.1", nsys: "2025.5", megabytes: 410}
- {version: 2025.3.1, cuda: "13.0", nsys: "2025.3", megabytes: 400}
- {version: 2025.2.1, cuda: "12.9", nsys: "2025.1", megabytes: 380}
- {version: 2025.1.1, cuda: "12.8", nsys: "2024.6", megabytes: 390}
- {version: 2024.3.2, cuda: "12.6", nsys: "2024.4", megabytes: 510}
- {version: 2024.1.1, cuda: "12.4", nsys: "2023.4", megabytes: 680}
- {version: 2023.2.2, cuda: "12.2", nsys: "2023.2", megabytes: 810}
- {version: 2023.1.1, cuda: "12.1", nsys: "2023.1", megabytes: 790}
