# Profile a model server under load, and upload the report: add s3.uri=s3://... -- SERVER COMMAND
defaults:
  - override /workload: server
  - override /profiler: nsys

workload:
  concurrency: 4

s3:
  uri: ???
