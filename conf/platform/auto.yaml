_target_: runner.platforms.platform.Platform

name: auto
# Indices or UUIDs. null: CUDA_VISIBLE_DEVICES, or else all.
gpus: null
# Your own copy of a file in conf/platform/pins/.
pins: null
