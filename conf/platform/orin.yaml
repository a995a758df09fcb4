defaults:
  - auto

name: orin
