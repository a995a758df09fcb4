_target_: runner.workloads.command.Command

# A list of words, or one string split as a shell would. Words after -- go here.
command: null
device: auto
# name: a regular expression whose first group is a number in the program's output.
metrics: {}
