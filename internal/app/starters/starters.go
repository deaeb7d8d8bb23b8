// Package starters holds the files that `muster init` writes.
package starters

import (
	"embed"
	"strings"
)

//go:embed plans settings
var files embed.FS

// Starter is a plan for one job, with the settings that the plan needs.
type Starter struct {
	Job, Summary   string
	Plan, Settings []byte
}

// All returns the starters, the simplest first.
func All() []Starter {
	return []Starter{
		load("ports"),
		load("rollout", "salt"),
		load("vms", "libvirt"),
		load("site", "maas", "salt"),
		load("kubernetes", "kubernetes"),
	}
}

// load reads a job's plan, whose first line is its summary, and the settings of the named backends.
func load(job string, backends ...string) Starter {
	read := func(path string) []byte {
		data, _ := files.ReadFile(path + ".yaml") // the files are embedded, and a test runs each starter
		return data
	}
	starter := Starter{Job: job, Plan: read("plans/" + job), Settings: read("settings/top")}
	first, _, _ := strings.Cut(string(starter.Plan), "\n")
	starter.Summary = strings.Trim(first, "# .")
	for _, backend := range backends {
		starter.Settings = append(append(starter.Settings, '\n'), read("settings/"+backend)...)
	}
	return starter
}
