package blob

// SweepAt is Sweep, given the time before which an upload counts as abandoned.
var SweepAt = Bucket.sweep
