package blob

// SweepAt is Sweep with an explicit cutoff: an upload from before that time counts as abandoned.
var SweepAt = Bucket.sweep
