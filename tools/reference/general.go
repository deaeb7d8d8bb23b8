package main

import (
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/service/settings"
)

// settingsPage lists the settings that no worker declares.
func settingsPage() []byte {
	p := &page{}
	p.WriteString("# Settings\n")
	p.say("%s [Operating](operating.md#settings) says where to put a setting.\n"+
		"The workers' own settings are listed with [their actions](actions.md).", generated)
	var general, lists []settings.Description
	for _, s := range settings.Describe() {
		if strings.HasPrefix(s.Key, "allow.") {
			lists = append(lists, s)
		} else {
			general = append(general, s)
		}
	}
	slices.SortFunc(general, func(a, b settings.Description) int { return strings.Compare(a.Key, b.Key) })
	p.descriptions(general)
	p.say("## Allow lists")
	p.say("These [limit what plans may ask](allow.md). The default says what is allowed if the list is not set.")
	p.descriptions(lists)
	return p.Bytes()
}

func (p *page) descriptions(all []settings.Description) {
	p.table("Key", "Variable", "Default", "Meaning")
	for _, s := range all {
		var variables []string
		for _, name := range s.Variables {
			variables = append(variables, "`"+name+"`")
		}
		if s.IsSecret {
			s.Meaning += " This setting is a secret."
		}
		p.row("`"+s.Key+"`", strings.Join(variables, ", "), s.Default, s.Meaning)
	}
}

// metricsPage lists the gauges, from the comments on their names.
func metricsPage() ([]byte, error) {
	c, err := readComments("internal/service/monitor")
	if err != nil {
		return nil, err
	}
	p := &page{}
	p.WriteString("# Metrics\n")
	p.say("%s [Operating](operating.md#metrics-and-health) says how to serve them.", generated)
	p.say("Every service has Go's and the process's metrics, and the first gauge below. A coordinator reads the\n" +
		"others from the bus at each scrape. A gauge with the label `run` exists while that run is under way.")
	p.table("Gauge", "Labels", "Meaning")
	for _, constant := range c.constants {
		if strings.HasPrefix(constant.value, "muster_") {
			meaning, labels, _ := strings.Cut(constant.comment, " Labels: ")
			p.row("`"+constant.value+"`", strings.TrimSuffix(labels, "."), "It "+meaning)
		}
	}
	return p.Bytes(), nil
}
