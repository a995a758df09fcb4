defaults:
  - auto

name: x86
