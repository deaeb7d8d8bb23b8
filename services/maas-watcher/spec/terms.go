package spec

import (
	"cmp"
	"strings"
)

// This file lists the MAAS terms that a plan may use. They repeat those in internal/backend/maas, because the
// coordinator validates plans and must not link any backend's client. A test checks that the two copies agree.

// The interface types, link modes and storage layouts that maas.configure accepts.
const (
	Physical = "physical"
	Bond     = "bond"
	Tagged   = "vlan"
	Bridge   = "bridge"

	ModeAuto   = "auto"
	ModeDHCP   = "dhcp"
	ModeStatic = "static"
	ModeLinkUp = "link_up"

	LayoutFlat = "flat"
	LayoutLVM  = "lvm"
)

// salt-formula-maas's terms for a layout that is given device by device. A device's type is Physical, RAID or LVM.
const (
	LayoutCustom = "custom"

	RAID = "raid"
	LVM  = "lvm"
)

// Alignment is a number of bytes. MAAS rounds the sizes of partitions and volumes down to a multiple of it.
const Alignment = 4 << 20

// Statuses are the names of a machine's statuses.
var Statuses = []string{
	"New", "Commissioning", "Failed commissioning", "Missing", "Ready", "Reserved", "Deployed", "Retired", "Broken",
	"Deploying", "Allocated", "Failed deployment", "Releasing", "Releasing failed", "Disk erasing",
	"Failed disk erasing", "Rescue mode", "Entering rescue mode", "Failed to enter rescue mode", "Exiting rescue mode",
	"Failed to exit rescue mode", "Testing", "Failed testing",
}

// labels maps a status's name to its spelling in MAAS's query filters. It lists only the statuses whose filter spelling
// is not simply the name with underscores.
var labels = map[string]string{
	"Releasing failed":            "failed_releasing",
	"Failed to enter rescue mode": "failed_entering_rescue_mode",
	"Failed to exit rescue mode":  "failed_exiting_rescue_mode",
}

// ParseStatus returns the name of a status. It accepts that name, or the status's spelling in MAAS's query filters, in
// any letter case.
func ParseStatus(text string) (name string, ok bool) {
	text = strings.TrimSpace(text)
	for _, name := range Statuses {
		if strings.EqualFold(text, name) || strings.EqualFold(text, cmp.Or(labels[name], strings.ReplaceAll(name, " ", "_"))) {
			return name, true
		}
	}
	return "", false
}
