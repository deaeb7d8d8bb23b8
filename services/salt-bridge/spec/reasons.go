package spec

// The reasons with which a try can fail, in addition to those in package api.
const (
	// ReasonKeyPending means that the key was still pending at the timeout. Accept it, or set `accept` or `fingerprint`.
	ReasonKeyPending = "key_pending"
	// ReasonKeyRejected means that the master has rejected the key. The try fails at once. Delete the key, and restart the
	// minion.
	ReasonKeyRejected = "key_rejected"
	// ReasonKeyDenied means that the master denied a second key, and the minion with the first key does not answer. For a
	// rebuilt host, set `replace_key`.
	ReasonKeyDenied = "key_denied"
	// ReasonKeyMismatch means that the master has another key than the expected one. For a rebuilt host, set `replace_key`.
	// Otherwise, find out who presented the key.
	ReasonKeyMismatch = "key_mismatch"
	// ReasonRefreshFailed means that a step of salt.refresh failed, or the pillar does not render. See the master's
	// log.
	ReasonRefreshFailed = "refresh_failed"
	// ReasonStateFailed means that a state failed. The message names the first three, with any exit code or cause that
	// muster recognises. Outside `--check`, a state that was only tested has failed, as on a minion with `test: True`.
	ReasonStateFailed = "state_failed"
	// ReasonStateError means that no results of states came back. The cause is a render error, an unknown or empty SLS, no
	// match in the top file, a disabled highstate, an exception or a bare `false`.
	ReasonStateError = "state_error"
	// ReasonCallFailed means that the function returned another code than 0, raised an error, or does not exist. See
	// `muster logs`.
	ReasonCallFailed = "call_failed"
	// ReasonRebootFailed means that the reboot command exited with an error, or the host has no boot id. The try fails
	// at once. See `muster logs`.
	ReasonRebootFailed = "reboot_failed"
	// ReasonJobLost means that the minion lost a step of salt.refresh twice. See the minion's log.
	ReasonJobLost = "job_lost"
	// ReasonMinionError means that the minion answered with an error until the timeout, as it does in blackout mode. See
	// `muster logs`.
	ReasonMinionError = "minion_error"
	// ReasonUnknownMinion means that the master has no key for the minion, and no earlier stage would bring it up. Only
	// `--check` gives this reason. The message suggests the nearest name.
	ReasonUnknownMinion = "unknown_minion"
	// ReasonForbidden means that the master does not allow muster's user a function. The try fails within seconds. Add the
	// permission that the message names.
	ReasonForbidden = "forbidden"
)
