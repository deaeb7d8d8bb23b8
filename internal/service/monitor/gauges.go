package monitor

// The names of the gauges. `make reference` makes a page of these comments.
const (
	// NATSConnected is 1 while this process is connected to NATS.
	NATSConnected = "muster_nats_connected"
	// ScrapeComplete is 0 if any of the coordinator's gauges could not be read.
	ScrapeComplete = "muster_scrape_complete"
	// ServiceUp is 1 if the service runs, and 0 if it is needed and does not run. Labels: service.
	ServiceUp = "muster_service_up"
	// NotificationsWaiting counts the notifications that are not delivered yet.
	NotificationsWaiting = "muster_notifications_waiting"
	// Runs counts the runs that the store keeps. Labels: status.
	Runs = "muster_runs"
	// LastFinishedTime is when a run of the plan last ended with that status. Labels: plan, status.
	LastFinishedTime = "muster_last_finished_timestamp_seconds"
	// LastOutOfServiceTargets counts the targets that the plan's last finished run left out of service. A --check does
	// not count as a run. Labels: plan.
	LastOutOfServiceTargets = "muster_last_out_of_service_targets"
	// RunLostTargets counts the run's lost targets. Labels: run.
	RunLostTargets = "muster_run_lost_targets"
	// RunOutOfServiceTargets counts the run's targets that are out of service. Labels: run.
	RunOutOfServiceTargets = "muster_run_out_of_service_targets"
	// RunPaused is 1 while the run is paused. Labels: run.
	RunPaused = "muster_run_paused"
	// ApprovalRequestedTime is when the stage asked for approval. It exists while the stage waits. Labels: run, stage.
	ApprovalRequestedTime = "muster_approval_requested_timestamp_seconds"
	// StageTargets counts the stage's targets. A block is one stage. Labels: run, stage, status.
	StageTargets = "muster_stage_targets"
	// StageFailuresLeft is how many more failures the stage's tightest limit allows. Labels: run, stage.
	StageFailuresLeft = "muster_stage_failures_left"
	// StageGateOpen is 1 once the stage's gate is open. Labels: run, stage.
	StageGateOpen = "muster_stage_gate_open"
	// BlockInsideTargets counts the targets in each inner stage of a block. Labels: run, stage, at.
	BlockInsideTargets = "muster_block_inside_targets"
	// RolloutFullWindows counts the windows with no free slot, up to 100. Each group of a `per` is one window. Labels:
	// run, stage.
	RolloutFullWindows = "muster_rollout_full_windows"
	// RolloutBlockedWindows counts the windows whose slots are all held by targets that are down. Labels: run, stage.
	RolloutBlockedWindows = "muster_rollout_blocked_windows"
	// RolloutNextTime is when the next target can enter, while `soak` or `only_during` holds it back. Labels: run,
	// stage.
	RolloutNextTime = "muster_rollout_next_timestamp_seconds"
	// Hosts counts the fleet's machines, VMs and minions. Labels: kind, state.
	Hosts = "muster_hosts"
	// StreamBytes is the stream's size. Labels: stream.
	StreamBytes = "muster_stream_bytes"
	// StreamLimitBytes is the most that the stream may hold. Labels: stream.
	StreamLimitBytes = "muster_stream_limit_bytes"
)
