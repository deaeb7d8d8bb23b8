package task

// ConsoleRequest asks the worker that manages VMs to store a VM's console as text of a try that is about to fail.
//
// The request only points to the try. The worker that answers reads the target and its hypervisor from the log, so the
// sender cannot make it connect to any other host.
type ConsoleRequest struct {
	// Sequence is the position in the log of the bundle that opened the try, and ID is the try's id.
	Sequence uint64 `json:"sequence"`
	ID       string `json:"id"`
}

// ConsoleAnswer is the answer to a ConsoleRequest.
type ConsoleAnswer struct {
	// Stored is false if there was nothing to store, for example because the console is empty.
	Stored bool `json:"stored"`
}

// ConsoleSubject returns the subject for a ConsoleRequest to one backend of the worker that manages VMs.
func ConsoleSubject(backend string) string { return "muster.api.console." + backend }
