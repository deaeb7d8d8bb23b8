# The settings of docs/tutorial.md. muster reads this file from the working directory.
data: state      # where muster stores its runs
model: .         # the directory with the nodes/ that the rollout edits
