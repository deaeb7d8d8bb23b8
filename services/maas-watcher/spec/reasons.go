package spec

// The reasons with which a try can fail, in addition to those in package api.
const (
	// ReasonNotFound means that MAAS has no such machine.
	ReasonNotFound = "not_found"
	// ReasonWrongStatus means that the machine's status does not lead to the status that the stage waits for.
	ReasonWrongStatus = "wrong_status"
	// ReasonCommissioning means that commissioning failed. The message has MAAS's reason, and the name and last lines of
	// the script that failed.
	ReasonCommissioning = "commissioning_failed"
	// ReasonTesting means that a hardware test failed. The message is as for `commissioning_failed`.
	ReasonTesting = "testing_failed"
	// ReasonDeployment means that the installation failed. The message is as for `commissioning_failed`.
	ReasonDeployment = "deployment_failed"
	// ReasonRelease means that the release or the erasing failed, or the machine ended in another status than Ready.
	ReasonRelease = "release_failed"
	// ReasonBMC means that no rack controller can power the machine. It fell back to its earlier status, or to Allocated.
	ReasonBMC = "bmc_unreachable"
	// ReasonNotOurs means that the machine is locked or belongs to another MAAS user, or a retry may not release it. In
	// the last case, use `maas.release`.
	ReasonNotOurs = "not_ours"
	// ReasonRefused means that MAAS turned a request down, or answered three times with a conflict or an exception. The
	// message quotes MAAS.
	ReasonRefused = "refused"
)
