package spec

// The reasons with which a try can fail, in addition to those in package api.
const (
	// ReasonRefused means that the hypervisor refused a request for another cause, such as a missing pool. The message
	// quotes libvirt.
	ReasonRefused = "hypervisor_refused"
	// ReasonDoesNotFit means that the hypervisor lacks something that its VMs need.
	ReasonDoesNotFit = "does_not_fit"
	// ReasonBadImage means that the image's server answers 404 or the like, or the file cannot be used. It has another
	// checksum, is cut off, is no disk image, depends on another file, has changed during the stage, or is larger than its
	// disk.
	ReasonBadImage = "bad_image"
	// ReasonNoImage means that the VM would boot nothing, although a later stage needs its guest. Only `--check` gives this
	// reason.
	ReasonNoImage = "no_image"
	// ReasonStartFailed means that the hypervisor would not start the VM, or the VM crashed or stopped at once.
	ReasonStartFailed = "start_failed"
	// ReasonNotOurs means that another tool made the VM, or it is a copy of one of muster's. Nothing was changed.
	ReasonNotOurs = "not_made_by_muster"
	// ReasonInUse means that something else may need a volume that muster would delete, resize or boot from. Nothing was
	// changed.
	ReasonInUse = "volume_in_use"
	// ReasonCannotResize means that a disk must grow and the VM has a snapshot. A VM also cannot be resized if it has a
	// saved state, no stored definition, a missing file, or a setting that depends on its size, such as a CPU topology or
	// NUMA cells. Nothing was changed.
	ReasonCannotResize = "cannot_resize"
	// ReasonStillUp means that the guest was still running at the timeout of a resize. If it stops later, it stays down
	// until `muster retry`.
	ReasonStillUp = "shutdown_ignored"
	// ReasonNoAddress means that the plan needs the VM's address, and libvirt knew none by the timeout.
	ReasonNoAddress = "no_address"
)
